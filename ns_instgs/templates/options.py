"""The schedule of the joint fine-tuning. Times are shares of it."""

from __future__ import annotations

from dataclasses import dataclass

from ns_splat.training.recipe import Recipe

_TEMPLATE = Recipe(
    position_rate=1e-3,
    scale_rate=0.04,
    rotation_rate=0.012,
    opacity_rate=0.1,
    colour_rate=0.05,
    harmonics_rate=2e-3,
    settle_decay=0.02,
    shrinks=(),
    overdraw_weight=2e-4,
    squared_weight=15.0,
)
_LEAN_BACKGROUND = Recipe(
    position_rate=4e-4,
    scale_rate=0.03,
    opacity_rate=0.1,
    harmonics_prior=30.0,
    masked_weight=0.0,
    faint=0.5,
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
    overdraw_weight=0.0,
)


@dataclass(frozen=True)
class FineTuneOptions:
    template: Recipe = _TEMPLATE
    """The templates' rates and densification, the photos' size, and the loss."""
    background: Recipe = _BACKGROUND
    """The rates of the background around the instances."""
    lean_background: Recipe = _LEAN_BACKGROUND
    """The rates and the densification of a background that was merged."""
    background_share: float | None = None
    """The background's size, as a share of the input's. By default it is as small as it can be without a loss."""
    template_share: float | None = None
    """A template's final size, as a share of the mean size of its copies. By default it is lean, and grows at the
    `review` if it has to."""
    turnover: float = 0.04
    """The share of a template that each densification replaces."""
    offsets: tuple[float, float, float] = (0.15, 1.0, 0.3)
    """The rates of the offsets in position, colour and opacity, as shares of the template's. Zero leaves one out."""
    relaxation: float = 2e-3
    """The share of the offsets in position and opacity that a step takes back. What all instances need then ends up in
    the template, which serves the sides that some of them hide."""
    poses: float = 1.0
    """The poses' rate, as a share of that of the template's positions."""
    review: float = 0.45
    """When a template or a background that has proved too lean gets more Gaussians."""
    trial: float = 0.92
    """When clear misfits become plain, so that the rest of the steps can heal their seams. While the rates are still
    high, true copies lose as much as misfits."""
    rendered: bool = False
    """Whether the photos are the input's own renders. The background cannot learn from those, and is left as it is."""
