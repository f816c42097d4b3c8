"""The part of `reorg` that lives in the viewer."""
