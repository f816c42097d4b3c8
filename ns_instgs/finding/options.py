"""The thresholds of the search, step by step. They are part of its cache keys.

An object's radius is the root mean square distance of its points from their centre.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class MaskOptions:
    photos: int = 32
    """The photos that are segmented on a CPU. A GPU takes twice as many."""
    prompts: int = 32
    """SAM's point prompts in a photo on a CPU. A GPU takes twice as many."""
    max_pixels: int = 1024 * 768
    """Photos are shrunk to this size, as the models can use no more."""
    patches: int = 600
    """The most DINOv2 patches in a photo, which bounds its time."""
    min_weight: float = 0.01
    """The blend weight, in pixels, below which a Gaussian's part in a mask is dropped to keep the matrix sparse."""


@dataclass(frozen=True)
class TrackingOptions:
    agreeing_iou: float = 0.6
    """The IoU at which a mask shows an object, over the Gaussians that both could have seen."""
    duplicate_iou: float = 0.8
    """The IoU at which two tracks are one object."""
    min_gaussians: int = 24
    """An object of fewer Gaussians has too little shape to be registered."""
    max_gaussians: int = 200_000
    """Tracking looks at an even subsample of this size, which bounds its time."""


@dataclass(frozen=True)
class GroupingOptions:
    max_seeds: int = 80
    """The objects that are tried as templates, which bounds the time of a search that finds nothing."""
    first_tries: int = 160
    """The failed registrations that all seeds together may spend on finding a first copy."""
    patience: int = 10
    """The failed registrations in a row that end the search for further copies."""
    max_taken: float = 0.3
    """The share of a candidate that may belong to other copies. Touching objects overlap a little."""
    full_consensus: float = 4.0
    """The summed IoU of an object's masks beyond which more masks make it no better a template."""
    min_saving: int = 200
    """The Gaussians that a repeat must save to be worth a template."""
    min_saved_share: float = 0.002
    """The share of the scene's Gaussians that is enough too, so that small scenes have repeats."""


@dataclass(frozen=True)
class RegistrationOptions:
    max_scale: float = 4.0
    """How many times larger than another a copy may be."""
    turns: int = 12
    """The rotations that are tried about an axis. ICP closes the 15 degrees that remain."""
    min_on_template: float = 0.55
    """The share of a candidate's points that must lie on the template. Masks include some background."""
    min_on_scene: float = 0.5
    """The share of the template's points that must lie on a surface of the scene. The rest may be hidden."""
    rival_fit: float = 0.8
    """Poses whose fit is this share of the best are left for the photos to decide, as a shape may be symmetric."""
    max_poses: int = 12
    """The most poses that are passed on to the photos, which bounds their time."""


@dataclass(frozen=True)
class VerificationOptions:
    views: int = 4
    """The photos in which a template is drawn over a copy."""
    coarse_side: int = 36
    """The width in pixels of the crops in which all poses are compared."""
    fine_side: int = 72
    """The width in pixels of the crops in which the best poses are refined."""
    rivals: int = 6
    """The further poses that are refined once one is promising. A small mark may tell symmetric ones apart."""
    min_coarse_score: float = 0.2
    """A candidate that scores less in the coarse crops is given up early, to save time."""
    min_ncc: float = 0.35
    """The NCC of edges that makes a copy. Objects of one shape with unrelated textures stay below it."""
    min_ncc_gain: float = 0.05
    """The gain that a change of size or proportions must bring, as any freedom gains a little."""
    max_strain: float = 0.04
    """The stretch, in radii, beyond which a better fit means another object, such as a lower window."""
    depth_tolerance: float = 0.2
    """How far a copy's depth may be from the template's, in radii, beside the splat's own haze."""
    edge_contrast: float = 0.03
    """The change of colour across a pixel at which an edge counts half. Fainter ones are mostly noise."""
    outline_relief: float = 0.05
    """The share of its depth by which a pixel must be nearer than those around it to lie on an outline."""


@dataclass(frozen=True)
class CompletionOptions:
    min_inside: float = 0.7
    """The share of a mask that must lie on a copy for the mask to be that copy's."""
    min_covered: float = 0.6
    """The share of a copy that a photo's masks must cover, or the photo would vote against the rest."""
    reach: float = 1.3
    """How far from the template a missing part, such as a chair's legs, may lie, in radii."""
    voters: int = 24
    """The nearest Gaussians of all copies whose votes are pooled."""
    half_vote: float = 3.0
    """The blend weight, in pixels, at which a Gaussian's vote counts half."""


@dataclass(frozen=True)
class Thresholds:
    masks: MaskOptions = MaskOptions()
    tracking: TrackingOptions = TrackingOptions()
    grouping: GroupingOptions = GroupingOptions()
    registration: RegistrationOptions = RegistrationOptions()
    verification: VerificationOptions = VerificationOptions()
    completion: CompletionOptions = CompletionOptions()
    background_weight: float = 0.8
    """The paper's alpha: the weight of a Gaussian's gradient outside the masks, against 1 inside them."""
