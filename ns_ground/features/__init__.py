"""DINOv2 features of photos, and of the reference as seen from any camera."""
