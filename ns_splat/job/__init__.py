"""A method as one job, free of nerfstudio: its options, its run folder, and the runner that takes it to a result."""
