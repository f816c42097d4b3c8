"""Training in plain torch, without nerfstudio."""
