"""Estimating, comparing and reporting similarities: what `graphreg`, `ground` and `instgs` share."""
