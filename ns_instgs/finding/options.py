"""The thresholds of the search, step by step. They are part of its cache keys.

An object's radius is the root mean square distance of its points from their centre.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class MaskOptions:
    photos: int = 32
    """The photos that are segmented on a CPU. A GPU takes twice as many."""
    all_photos: int = 64
    """The photos, those included, in which poses are checked and empty space is seen. A GPU takes twice as many."""
    prompts: int = 32
    """SAM's point prompts in a photo on a CPU. A GPU takes twice as many."""
    max_pixels: int = 1024 * 768
    """Photos are shrunk to this size, as the models can use no more."""
    patches: int = 400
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
    max_points: int = 25_000
    """Tracking pools neighbouring Gaussians into this many points, which bounds its time."""


@dataclass(frozen=True)
class GroupingOptions:
    max_seeds: int = 80
    """The objects that are tried as templates, which bounds the time of a search that finds nothing."""
    first_tries: int = 160
    """The failed registrations that all seeds together may spend on finding a first copy."""
    patience: int = 10
    """The failed registrations in a row that end the search for further copies."""
    max_rounds: int = 3
    """How often copies are completed in a row. Each round reaches farther from the part that was found."""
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
    max_tilt: float = 15.0
    """The degrees of tilt that are taken for ICP's error. The photos bring back a tilt that is real."""
    min_on_template: float = 0.55
    """The share of a candidate's points that must lie on the template. Masks include some background."""
    min_on_scene: float = 0.5
    """The share of the template's points that must lie on a surface of the scene. The rest may be hidden."""
    rival_fit: float = 0.8
    """Poses whose fit is this share of the best are left for the photos to decide, as a shape may be symmetric."""
    max_poses: int = 12
    """The most poses that are passed on to the photos, which bounds their time."""


@dataclass(frozen=True)
class SweepOptions:
    ball: float = 3.0
    """The radius of the surroundings that are compared, in the object's radii."""
    extent: int = 192
    """The side of the area that is swept, in cells of a ninth of that. It bounds the time."""
    turn_step: int = 15
    """The degrees between the turns that are tried. Refinement closes the rest."""
    max_peaks: int = 32
    """The most places that are refined, which bounds the time."""
    min_ncc: float = 0.4
    """The NCC of the volumes at which a place is passed on to the photos."""


@dataclass(frozen=True)
class VerificationOptions:
    views: int = 4
    """The photos in which a template is drawn over a copy."""
    turn_views: int = 10
    """The photos that choose among the turns of a symmetric shape. The mark that tells them apart may be anywhere."""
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
    views: int = 8
    """The photos of a copy in which the space around it is seen to be empty."""
    witnesses: int = 12
    """The copies, best seen first, that are asked whether a place repeats. This bounds the time."""
    max_absent: float = 0.25
    """The share of the copies that may lack a part. Thin parts are missing from poorly seen ones."""
    max_touching: float = 0.2
    """The overlap with a copy up to which a tracked object is something else, such as the table beside a chair."""
    colour_step: float = 0.1
    """At an object's foot, the difference in colour that counts as much as the spacing of its Gaussians."""
    foot_margin: float = 1.5
    """How many times more like the object than like the floor a Gaussian there must be. In doubt, it stays."""
    min_island: float = 0.2
    """The size, beside the largest, below which a detached piece of a tracked object is background."""
    max_flatness: float = 0.4
    """The ratio of its thickness to its width below which an object may be a part of a wall."""
    min_support: float = 0.08
    """The share of an object's surroundings that a plane must hold to be a floor, a wall or a table top."""
    half_vote: float = 3.0
    """The blend weight, in pixels, at which a Gaussian's vote counts half."""


@dataclass(frozen=True)
class Thresholds:
    masks: MaskOptions = MaskOptions()
    tracking: TrackingOptions = TrackingOptions()
    grouping: GroupingOptions = GroupingOptions()
    registration: RegistrationOptions = RegistrationOptions()
    sweep: SweepOptions = SweepOptions()
    verification: VerificationOptions = VerificationOptions()
    completion: CompletionOptions = CompletionOptions()
    background_weight: float = 0.8
    """The paper's alpha: the weight of a Gaussian's gradient outside the masks, against 1 inside them."""
