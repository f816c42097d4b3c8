"""What the methods share, and the plain `splat` method."""
