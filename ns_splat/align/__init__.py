"""Placing one frame in another: what `graphreg` and `ground` share."""
