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
    exact_tolerance: float = 2.5
    """Pixels, for a keypoint that is triangulated from the reference's views."""
    min_parallax: float = 2.0
    """Degrees between the two rays that such a keypoint is triangulated from."""
    exact_inliers: int = 15
    """From this many on, keypoints tell a photo's pose and focal length better than patches do."""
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
    settled: float = 0.05
    """A step that moves the pictures by fewer patches is within the features' own error."""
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
class AdjustmentOptions:
    """How each photo's pose and lens are adjusted against the reference."""

    min_gain: float = 0.15
    """Given poses are adjusted only if that fits this share more of the corners. Noise alone gives less."""
    max_degrees: float = 20.0
    """A photo's keypoints count for a place unless they turn it by more. They then speak for a look-alike."""
    min_observations: int = 20
    """Corners and tracks without which a photo keeps its pose. A pose and a lens have up to ten parameters."""
    iterations: int = 50
    """Of each bundle adjustment. The next pass goes on from where it ends."""
    converged: float = 1e-4
    """The share by which an iteration must lower the cost."""


@dataclass(frozen=True)
class VerificationOptions:
    """When a place is accepted."""

    tolerance: float = 1.5
    """Pixels of the last coarse pass, within which a corner is in place."""
    min_share: float = 0.45
    """Of corners in place. Wrong places reach 15%, and right ones 60% or more."""
    min_share_with_keypoints: float = 0.2
    """The same for a place that keypoints vouch for."""
    min_keypoints: int = 35
    """Exact keypoints in one photo that vouch for a place. Windows that look alike reach half as many."""
    keypoint_tolerance: float = 0.75
    """Pixels within which a keypoint is exact. The same spot is found that well, and a similar one is not."""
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
class UpdateOptions:
    """How placed photos are trained into the reference."""

    pixels: int = 40_000
    """In which a new photo is compared with the reference. Finer detail is what the update adds."""
    window: float = 3.0
    """The deviation, in those pixels, of the window in which the two are compared."""
    plain: float = 0.015
    """The contrast below which a window counts as plain. It is a few times a photo's noise."""
    solid_alpha: float = 0.7
    """Below this alpha, the reference is empty."""
    strictness: float = 4.0
    """The power of its agreement with which a pixel tells the light. Half an agreement should count for little."""
    max_share: float = 0.003
    """A Gaussian that fills more of a new photo is a smear or a floater, whose colour says nothing of the light."""
    agreeing: float = 0.75
    """From this agreement on, the photo and the reference show the same edges."""
    other_light: tuple[float, float] = (0.1, 0.2)
    """The median log ratio of photo and reference up to which the light is the same, and from which it is another."""
    light_reaches: tuple[float, ...] = (32.0, 12.0, 4.0, 1.5)
    """The deviations, in those pixels, over which the gain is averaged in turn. Detail below the last is kept."""
    least_support: float = 0.1
    """Where less than this share of the pixels agrees, the light is taken from the whole photo or collection."""
    min_shown: float = 0.1
    """Pixels of blend weight in the new photos, below which a Gaussian stays as it is."""
    min_closer: float = 1.0
    """In another light, it also stays unless the new photos give it this many times its weight in the old views."""
    min_in_view: float = 0.02
    """An old photo is trained on if it has this share of the changing Gaussians in view."""
    stand_ins: int = 32
    """Renders that stand in for the photos of a bare splat."""
    max_doubt: float = 0.5
    """A render is masked where its Gaussians disagree with the new photos by more."""
    min_growth: float = 0.25
    """Of the Gaussians that a splat of the new photos would have, at least this share is added, for their detail."""
    min_photos: int = 4
    """Fewer new photos only fine-tune. They hardly fix depths, so what grows to fit them streaks in other views."""
    fine_tuning_epochs: int = 10
    """The steps that each view gets in fine-tuning. With many more, the Gaussians overfit the new photos."""


UPDATE = UpdateOptions()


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
    adjustment: AdjustmentOptions = AdjustmentOptions()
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
    update: bool = False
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
