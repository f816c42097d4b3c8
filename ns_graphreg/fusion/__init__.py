"""Step 4: the registered splats become one, by selection, voxel merging and test-time optimisation."""
