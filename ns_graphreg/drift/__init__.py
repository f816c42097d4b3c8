"""Between steps 3 and 4, which the paper lacks: a splat that has drifted is bent onto those placed before it."""
