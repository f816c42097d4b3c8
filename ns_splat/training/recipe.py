"""What a stage of training does as it goes. Times are shares of the stage, so a recipe fits any number of steps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

Strategy = Literal["gradient", "mcmc"]


@dataclass(frozen=True)
class Recipe:
    """The defaults train from seed points."""

    position_rate: float = 1e-3
    """In viewing distances. It falls exponentially, to `position_decay` of this."""
    position_decay: float = 0.03
    sized_steps: bool = False
    """Whether each Gaussian moves in proportion to its size. The rate is then that of the median size."""
    scale_rate: float = 0.035
    rotation_rate: float = 0.003
    opacity_rate: float = 0.06
    colour_rate: float = 0.01
    harmonics_rate: float = 1.5e-3
    harmonics_prior: float = 60.0
    """Each step, view-dependent colour shrinks by this times its rate, over the number of photos."""
    settle_from: float = 0.6
    """From here on the other rates fall too, linearly, to `settle_decay` of theirs."""
    settle_decay: float = 0.01
    shrinks: tuple[tuple[float, float], ...] = ((0.07, 4.0), (0.4, 2.0))
    """Until each time, the photos are this many times smaller along each side."""
    bands_from: tuple[float, ...] = (0.1, 0.2, 0.3)
    """When each band of spherical harmonics is added, unless the Gaussians have it already."""
    strategy: Strategy = "gradient"
    densify_from: float = 0.0
    densify_until: float = 0.6
    """Zero keeps the Gaussians that the stage starts with."""
    rim: bool = False
    """Whether the last densification continues surfaces past the edges of the photos."""
    faint: float = 0.15
    """The opacity below which overdraw is penalised. Penalising solid Gaussians shrinks those on plain walls."""
    overdraw_weight: float = 1e-4
    """What one more faint Gaussian over every pixel adds to the loss."""
    masked_weight: float = 0.003
    """What an opaque picture adds to the loss if all of it is masked. It keeps fog out of masked regions."""
    virtual_views: bool = True
    """Whether steps on virtual views come between those on the photos, and what passes by is masked."""
    ssim_weight: float = 0.2
    squared_weight: float = 0.0
    """Of the mean squared error, beside L1 and SSIM. It draws the steps and the densification to the worst pixels."""

    def rates(self, progress: float, viewing_distance: float) -> tuple[dict[str, float], dict[str, float]]:
        """Adam's rates and leading rates."""
        settled = 1 - (1 - self.settle_decay) * max(0.0, (progress - self.settle_from) / (1 - self.settle_from))
        rates = {
            "means": self.position_rate * viewing_distance * self.position_decay**progress,
            "log_scales": self.scale_rate * settled,
            "wxyz": self.rotation_rate * settled,
            "logit_opacities": self.opacity_rate * settled,
            "sh": self.harmonics_rate * settled,
        }
        return rates, {"sh": self.colour_rate * settled}

    def shrink(self, progress: float) -> float:
        return next((factor for until, factor in self.shrinks if progress < until), 1.0)

    def sh_degree(self, progress: float) -> int:
        return sum(progress >= start for start in self.bands_from)


FROM_SEEDS = Recipe(sized_steps=True)
"""What `ns-train splat` does."""

CONTINUE = Recipe(
    position_rate=3e-5,
    position_decay=0.2,
    scale_rate=0.005,
    rotation_rate=0.001,
    opacity_rate=0.025,
    colour_rate=0.0025,
    harmonics_rate=1.25e-4,
    harmonics_prior=0.0,
    shrinks=(),
    bands_from=(),
    densify_until=0.0,
    overdraw_weight=0.0,
    masked_weight=0.0,
)
"""Trains a finished splat further as it is, at about the rates that standard 3DGS ends with."""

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
"""Joins two splats, or a splat and new photos. It densifies, at rates between those of the two recipes above."""
