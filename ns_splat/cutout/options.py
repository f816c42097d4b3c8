"""The thresholds of cutting out. They are part of its cache keys."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class DraftOptions:
    """The size of a short training, whose splat gives depths and carries masks from photo to photo."""

    pixels: int
    """For each photo."""
    gaussians: int
    steps: int


@dataclass(frozen=True)
class SearchOptions:
    """How the subject is told from what it stands on. Lengths are shares of the cameras' distance from the focus."""

    views: int = 32
    pixels: int = 30_000
    """Of each view's depth map, which gives a voxel several pixels."""
    voxel: float = 0.015
    """Parts that are about this near to each other hang together."""
    min_views: int = 3
    """The views that must show a voxel."""
    max_supports: int = 5
    """Planes: a floor, two walls, a table top, and one more try where a surface is uneven."""
    trials: int = 200
    """Planes that are tried for each of those."""
    flatness: float = 0.012
    """How far a plane's voxels lie from it. A draft's depths are about this exact."""
    clearance: float = 0.02
    """What is nearer than this to a plane goes with it. SAM then gives the subject its feet back."""
    min_facing: float = 0.7
    """The share of the cameras that are on one side of a support. A subject's own sides have about half."""
    min_contrast: float = 1.5
    """A support holds this many times the voxels of the slice above it."""
    min_companion: float = 0.4
    """A separate object is kept if it has this share of the main one's weight, as the second of two shoes has."""
    min_area: float = 0.005
    """The share of a picture that a subject fills."""
    max_cut: float = 0.1
    """The length over which the picture's edge may cut a whole subject, over the square root of its area."""
    min_whole: float = 0.25
    """The share of the views that show the subject whole. The others may be close-ups."""
    max_miss: float = 0.1
    """How far the focus may lie outside the subject's bounding box."""


@dataclass(frozen=True)
class OutlineOptions:
    """How SAM is prompted, and when it is believed."""

    views: int = 14
    """Each costs a pass of SAM's encoder."""
    majorities: tuple[float, ...] = (0.5, 0.25, 0.25)
    """The votes for which a pixel is prompted, in each round. A part that some masks have is sought in all views."""
    reach: float = 0.2
    """How far SAM may extend the first guess, as a share of the cameras' distance. Beyond it lies the background."""
    min_hull: float = 0.75
    """The share of the masks that must hold a Gaussian's centre. One below the floor is in only some."""
    points: int = 6
    """The prompts in a view for parts that its mask lacks."""
    smallest_part: int = 7
    """Pixels, an odd number. What a mask lacks in a thinner strip is only another opinion on the outline."""
    min_agreement: float = 0.7
    """The IoU that the median mask must have with the result of the vote."""


@dataclass(frozen=True)
class CutOutOptions:
    """How the subject is found, outlined and carried to all the photos."""

    min_framing: float = 0.7
    """The share of the photos that must have the focus in view."""
    min_degrees: float = 30.0
    """The angle that the views of the focus must span. With less, the subject has no sides."""
    photos: int = 64
    """The photos that the drafts are trained on."""

    scene: DraftOptions = DraftOptions(pixels=60_000, gaussians=20_000, steps=600)
    """The draft of the whole scene."""
    search: SearchOptions = SearchOptions()
    close_up: DraftOptions = DraftOptions(pixels=120_000, gaussians=30_000, steps=800)
    """The draft of the subject and of what is behind it, which is trained on crops."""
    margin: float = 0.12
    """Around the subject in a crop, as a share of its size."""
    outline: OutlineOptions = OutlineOptions()
    tolerance: float = 1.5
    """How far the close-up draft's silhouette may be off, in its own pixels."""
    seed: int = 0
