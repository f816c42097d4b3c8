"""Step 1: the nodes of a splat's scene graph, found in its renders."""
