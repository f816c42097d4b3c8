"""What `ns-train ground` and the viewer add to the method."""
