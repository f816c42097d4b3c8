"""The training that joins what has been aligned: two splats, or a splat and new photos."""

from dataclasses import replace

from ns_splat.training.recipe import CONTINUE, Recipe

JOIN = replace(
    CONTINUE,
    position_rate=3e-4,
    position_decay=0.05,
    scale_rate=0.02,
    rotation_rate=0.002,
    opacity_rate=0.05,
    colour_rate=0.005,
    harmonics_rate=5e-4,
    shrinks=((0.3, 2.0),),
    densify_until=Recipe.densify_until,
    overdraw_weight=Recipe.overdraw_weight,
)
"""Densifies as training from seeds does, at rates between those for seeds and those for a finished splat."""
