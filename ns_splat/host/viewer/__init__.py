"""nerfstudio's viewer, fitted to splats, and what the methods' panels share."""
