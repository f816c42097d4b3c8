"""Step 2: from two scene graphs to poses, by TRIMs, maximum cliques and ICP; and from pairs to one frame."""
