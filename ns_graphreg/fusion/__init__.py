"""Step 4: the registered splats become one, by voxel merging and test-time optimisation."""
