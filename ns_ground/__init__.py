"""Places photo collections in one reference model (Scene Grounding in the Wild)."""
