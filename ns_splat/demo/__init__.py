"""`ns-splat demo`. It knows the methods only as commands, and its ray tracer also makes the tests' photos."""
