"""The schedule of the joint fine-tuning. Times are shares of it."""

from __future__ import annotations

from dataclasses import dataclass

from ns_splat.training.recipe import Recipe

_TEMPLATE = Recipe(
    position_rate=4e-4,
    scale_rate=0.04,
    rotation_rate=0.006,
    opacity_rate=0.1,
    colour_rate=0.02,
    harmonics_rate=1e-3,
    settle_from=0.5,
    settle_decay=0.1,
    shrinks=((0.15, 2.0),),
    overdraw_weight=2e-4,
)
_BACKGROUND = Recipe(
    position_rate=1e-4,
    position_decay=0.1,
    scale_rate=0.02,
    rotation_rate=0.002,
    opacity_rate=0.05,
    colour_rate=0.005,
    harmonics_rate=2.5e-4,
    harmonics_prior=0.0,
    masked_weight=0.0,
    settle_from=0.4,
    settle_decay=0.1,
    densify_until=0.0,
)


@dataclass(frozen=True)
class FineTuneOptions:
    template: Recipe = _TEMPLATE
    """The templates' rates and densification, and the photos' size."""
    background: Recipe = _BACKGROUND
    """The rates of the background around the instances."""
    template_share: float = 0.75
    """A template's final size, as a share of the mean size of its copies."""
    turnover: float = 0.04
    """The share of a template that each densification replaces."""
    offsets: tuple[float, float, float] = (0.3, 1.0, 0.3)
    """The rates of the offsets in position, colour and opacity, as shares of the template's. Zero leaves one out."""
    relaxation: float = 2e-3
    """The share of the offsets in position and opacity that a step takes back. What all instances need then ends up in
    the template, which serves the sides that some of them hide."""
    poses: float = 1.0
    """The poses' rate, as a share of that of the template's positions."""
    trial: float = 0.7
    """When clear misfits become plain, so that the rest of the steps can heal their seams."""
    rendered: bool = False
    """Whether the photos are the input's own renders. The background cannot learn from those, and is left as it is."""
