"""The method's choices, and the thresholds of each of its stages."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ns_splat.job.options import Options as JobOptions
from ns_splat.vision.features import DINO

Searching = Literal["auto", "colmap", "gdls", "patches", "lightglue", "none"]
Loss = Literal["features", "photometric"]
Trimming = Literal["lts", "none", "fixed", "irls"]

ROUNDS = 20
LIGHTGLUE = "ETH-CVG/lightglue_superpoint"


@dataclass(frozen=True)
class FeatureOptions:
    """How the reference is viewed and distilled. They are part of the key under which its features are cached."""

    views: tuple[int, int] = (40, 200)
    """Of the reference, on a CPU and on a GPU. Each costs a pass of DINOv2."""
    photos: tuple[int, int] = (12, 48)
    """Of a collection, on a CPU and on a GPU. Each is rendered in every round, and the others move with them."""
    min_coverage: float = 0.6
    """If the reference's photos show a smaller share of its opacity, rendered views are added."""
    max_pixels: int = 500_000
    """Photos are shrunk to this many, as no stage looks closer."""
    patches: int = 800
    """For each picture. DINOv2's time grows faster than their number."""
    channels: int = 31
    """Principal components that are rendered. With depth they fill four of the rasteriser's passes of eight."""
    matched_channels: int = 128
    """Principal components with which patches are matched, which takes no rendering."""
    positional_channels: int = 12
    """Directions that say where in its picture a patch is. They would pull photos to the reference's own poses."""
    iterations: int = 4
    """Of the distillation. The first alone gives each Gaussian the mean of its patches, which blurs them."""
    max_carriers: int = 200_000
    """Gaussians. A larger splat is subsampled, since every round renders its features many times."""
    carriers_per_view: int = 1500
    """Gaussians of such a subsample: about two for each patch."""
    near: float = 0.25
    """The near plane, as a share of the viewing distance. Beside its own cameras, a splat is veiled by floaters."""
    solid_alpha: float = 0.6
    """From this alpha on, a pixel's depth is that of a surface."""
    thin_alpha: float = 0.4
    """Rendered features are divided by their alpha, but by no less than this, so that empty space stays zero."""


DEFAULT_FEATURES = FeatureOptions()


@dataclass(frozen=True)
class InitialisationOptions:
    """How starts are found."""

    retrieved: int = 4
    """Views that each photo is matched with. Several, since places may look alike."""
    tolerance: float = 0.012
    """For a keypoint, as a share of the focal length. A splat's depths are less exact than keypoints."""
    min_inliers: int = 8
    """Matches that one photo's pose must fit. Three fit any."""
    samples: int = 24
    """Minimal samples for each photo and view. Most of their matches are inliers already."""
    gates: tuple[float, ...] = (4, 3, 2, 2, 1.5, 1.5)
    """In tolerances, for each step of the fit that follows a minimal sample, which is rough."""
    proposals: int = 8
    """Starts from each kind of match. Each costs a render of every photo."""


@dataclass(frozen=True)
class OptimisationOptions:
    """How hypotheses descend on the feature loss. Times are shares of the rounds."""

    hypotheses: int = 6
    """That begin. Each costs as much as the paper's whole optimisation."""
    finalists: int = 3
    """That go on after `final_from`. More than one, so that a second place that fits as well is noticed."""
    final_from: float = 0.25
    """By this time a hypothesis has settled enough to be ranked."""
    min_gain: float = 0.5
    """A finalist gains this share of what the best gains over rendering nothing. Others only cost time."""
    blur: float = 1.0
    """In patches, in the first round. It widens the basin, and fades until `sharp_from`."""
    given_blur: float = 3.0
    """The same for a start that the user gave, which is rougher."""
    sharp_from: float = 0.75
    """The last rounds minimise the paper's own loss."""
    trust_radius: float = 0.75
    """How far a step may move the pictures, in patches for each patch of blur and one more. Slopes say no more."""
    min_kept: int = 3
    """Photos that trimming keeps: one leaves the scale open, and two barely fix it."""


@dataclass(frozen=True)
class CornerOptions:
    """How corners of the render are found in the photos."""

    coarse: tuple[int, ...] = (25_000, 25_000, 100_000)
    """Pixels a photo, in each pass that every finalist takes. The first must reach across half a patch."""
    fine: tuple[int, ...] = (100_000, 400_000)
    """The same for the accepted place."""
    count: int = 400
    """Corners for each photo, which bounds the time."""
    window: int = 7
    """Pixels from a corner to the edge of its window. A larger one spans changes of depth."""
    reach: int = 8
    """Pixels by which a window is shifted. A further reach finds more chance matches."""
    min_ncc: float = 0.5
    """A window with a lower normalised cross-correlation is not found."""
    gates: tuple[float, ...] = (8, 6, 4, 3, 2, 2, 1.5, 1.5)
    """In pixels, for each step of the fit: from the reach down to the corners' own error."""


@dataclass(frozen=True)
class VerificationOptions:
    """When a place is accepted."""

    tolerance: float = 1.5
    """Pixels of the last coarse pass, within which a corner is in place."""
    min_share: float = 0.45
    """Of corners in place. Wrong places reach 15%, and right ones 60% or more."""
    min_corners: int = 25
    """A photo's share is of at least this many, since a few corners fit anywhere."""
    rival_corners: float = 0.75
    """A place with less than this share of another's corners is no rival to it."""
    rival_error: float = 0.03
    """Feature errors that differ by less decide nothing."""
    min_photo_share: float = 0.35
    """A photo with a smaller share may match by chance, and so says nothing of the scale."""
    max_deviation: float = 0.02
    """What a pixel's error may leave open, in radians or as a share. Photos from one spot leave far more."""


@dataclass(frozen=True)
class JointOptions:
    """How collections are tied to each other."""

    neighbours: int = 3
    """Collections that each is matched with. Matching every two would cost more, and hold no better."""
    partners: int = 2
    """Photos of a neighbour that each photo is matched with."""
    min_overlap: float = 0.2
    """The share of a photo's corners that its partner must have in view."""
    min_facing: float = 0.5
    """The cosine between their axes. SIFT seldom matches across more than 60 degrees."""
    min_baseline: float = 0.03
    """As a share of the viewing distance. Photos that stand closer together tell no depth or scale."""
    gate: float = 4.0
    """Pixels from its epipolar line, within which a match counts. Both collections are in place already."""
    min_matches: int = 15
    """That tie two photos. Fewer lie on their lines by chance."""
    shared_tolerance: float = 0.002
    """Radians by which two reconstructions of one photo usually differ."""
    shared_gate: float = 10.0
    """In those tolerances. Beyond it, two reconstructions disagree."""


@dataclass(frozen=True)
class Options:
    """The flags of the same names, and the thresholds of the stages that place a collection."""

    search: Searching = "auto"
    loss: Loss = "features"
    trimming: Trimming = "lts"
    match_model: str = LIGHTGLUE
    seed: int = 0
    initialisation: InitialisationOptions = InitialisationOptions()
    optimisation: OptimisationOptions = OptimisationOptions()
    corners: CornerOptions = CornerOptions()
    verification: VerificationOptions = VerificationOptions()
    joint: JointOptions = JointOptions()
    same_degrees: float = 3.0
    """Two places are one if they differ by less than this turn, which is a patch or two, and `same_distance`."""
    same_distance: float = 0.05
    """The same for the cameras' positions, as a share of the viewing distance."""


@dataclass(frozen=True, kw_only=True)
class GroundOptions(JobOptions):
    """The options of a run. `ns-train ground --help` describes them."""

    reference: Path | None = None
    collections: tuple[Path, ...] = ()
    start: Path | None = None
    search: Searching = "auto"
    loss: Loss = "features"
    trimming: Trimming = "lts"
    feature_model: str = DINO
    match_model: str = LIGHTGLUE
    holdout: int | None = 0

    METHOD = "ground"
    CONFIG = "ns_ground.config.GroundTrainerConfig"

    @property
    def placing(self) -> Options:
        return Options(self.search, self.loss, self.trimming, self.match_model, self.seed)

    def inputs(self) -> list[Path | None]:
        return [self.reference]
