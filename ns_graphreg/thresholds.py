"""Each stage's thresholds, with their units and reasons. They are part of the stage's key in the cache."""

from dataclasses import dataclass, field

from ns_graphreg.options import Options


@dataclass(frozen=True)
class ViewOptions:
    """The renders that a splat is known by. The counts trade time for coverage."""

    chosen: int = 96
    """Cameras that are chosen for a splat without photos."""
    rendered: int = 40
    """Cameras that registration renders from."""
    pixels: int = 250_000
    """Pixels in a render, at most."""
    min_weight: float = 0.05
    """Blend weight in the photos, in pixels, below which a Gaussian was only guessed."""


@dataclass(frozen=True)
class GraphOptions:
    """The nodes of a scene graph."""

    keypoints: int = 14_000
    """Keypoints of all views together. Matching takes time by the square of this."""
    keypoints_per_view: int = 2000
    halve_above: int = 100_000
    """Pixels above which a render is halved for SIFT. Its finest detail is Gaussians, which no other splat shares."""
    depth_error: float = 0.01
    """The error of a rendered depth, as a share of it. It sets a keypoint's tolerance."""
    segmented_views: int = 12
    """Views that SAM sees. Each takes seconds on a CPU."""
    prompts_per_view: int = 32
    association: float = 0.9
    """The sum of cosine similarity and 3D GIoU above which two masks show one object."""
    box_trim: float = 0.05
    """The share of an object's weight that its box leaves out at each side, as masks spill onto the background."""
    object_tolerance: float = 0.15
    """How far an object's centroid moves between splats, as a share of its box's diagonal."""
    coarsest_patch: float = 1 / 6
    """The largest voxel for FPFH, in radii of the surface. Smaller ones follow, half an octave apart."""
    max_patches: int = 6000
    """Patches of one size at which no smaller size is tried."""
    patch_colour: float = 0.6
    """The weight of log colour beside FPFH in a patch's descriptor. Shape alone is alike on every wall."""


@dataclass(frozen=True)
class MatchOptions:
    """Candidate matches, and the cliques among them. The counts bound the time."""

    choices: int = 4
    """Nearest descriptors that are considered for a node."""
    context: float = 0.15
    """The neighbourhood histogram's share of two objects' similarity: enough to break ties between equal chairs."""
    max_keypoint_matches: int = 2000
    max_object_matches: int = 1000
    trims_tolerance: float = 0.02
    """How far the log ratios of two TRIMs may differ, beyond what the nodes' tolerances explain."""
    scale_bin: float = 0.03
    """The width of a bin in the vote for the log scale."""
    size_tolerance: float = 0.6
    """How far the log sizes of two matched nodes may differ. Detectors are vague about size."""
    cosine_tolerance: float = 0.45
    """How far the cosines between a TRIM and a node's directions may differ. Rendered normals are noisy."""
    screened_seeds: int = 500
    """Matches that are considered as the seed of a clique."""
    seed_neighbours: int = 200
    """Matches in the compatibility graph around a seed."""
    seeds_per_hypothesis: int = 6
    max_branches: int = 2000
    """Branches after which a search settles for its largest clique. Unlike a clock, this gives one result anywhere."""
    min_inliers: int = 4
    """Matches that must agree with a pose. Any three do."""
    drift_tolerance: float = 0.035
    """How far drift may move a match, as a share of the splat's size."""
    drift_ratio: float = 2.5
    """A splat has drifted if this many times more matches agree within that than within their own tolerances."""


@dataclass(frozen=True)
class RenderOptions:
    """Comparing two splats' renders, and refining a pose by them."""

    same_depth: float = 0.06
    """The most that the log depths of one surface differ by."""
    in_front: float = 0.8
    """Gaussians nearer than this share of the other splat's depth are floaters or backs of walls, and are not drawn."""
    noise: float = 0.012
    """Contrast, as a share of white, that is no more than noise."""
    exposure_ncc: float = 0.6
    """The local NCC above which a pixel shows the same thing in both, and so tells their exposures."""
    pixels: int = 5000
    """Pixels of each view that enter a Gauss-Newton step."""
    colour_scale: float = 0.5
    """The colour residual that counts half, in local contrasts."""
    depth_scale: float = 0.03
    """The residual of log depth that counts half."""
    damping: float = 2.1e-3
    """Levenberg's damping at first, as a share of the mean curvature."""
    min_curvature: float = 0.3
    """The least share of the curvature that is kept when detail that only one render has is discounted."""
    max_boost: float = 4.0
    """The most that steps are lengthened by while they keep their direction."""
    converged: float = 0.1
    """A step that moves the picture by fewer pixels is the last."""


@dataclass(frozen=True)
class VerifyOptions:
    """Which poses are pursued, and which one is accepted. A distance is a share of the moving splat's size."""

    min_ncc: float = 0.3
    """The least NCC of an accepted pose. Blurred or drifting captures reach little more at the right one."""
    decisive_ncc: float = 0.55
    """With this NCC, no further poses are sought."""
    sharp_ncc: float = 0.75
    """With this NCC, a pose needs no test of whether it is fixed, and the finest detail can refine it."""
    drifted_ncc: float = 0.45
    """Below this NCC, refinement may have settled on one corner of a splat that drifts."""
    min_coverage: float = 0.03
    """The share of the compared pixels that must show a common surface with detail."""
    conflict: tuple[float, float] = (0.3, 0.6)
    """Above the first share of conflicting surface, more NCC is needed. Above the second, none is enough."""
    finalists: int = 4
    """Poses of a batch that are refined to the end."""
    rounds: int = 7
    """Rounds of refinement within which a right pose comes to rest."""
    promising: float = 0.5
    """The share of the NCC to beat that a pose must have before it is refined."""
    rival: float = 0.8
    """Another pose with this share of the best NCC makes the answer ambiguous."""
    as_good: float = 0.97
    """NCCs within this ratio differ only by noise."""
    blurred: float = 0.7
    """Finer renders that keep less than this share of the NCC show more noise or warp than detail."""
    same_pose: float = 0.03
    """The distance within which two poses are one."""
    at_rest: float = 0.005
    """The distance that a round moves a pose which has converged."""
    perturbation: tuple[float, float] = (5.0, 0.05)
    """Degrees and distance. A change by either must lower the NCC, or the overlap does not fix the pose."""
    perturbed_ncc: float = 0.92
    """The share of the NCC that it must fall below."""
    near_start: tuple[float, float] = (35.0, 0.35)
    """Degrees and distance from a given start within which poses count. A user's clicks are better than that."""


@dataclass(frozen=True)
class PairOptions:
    """All that the registration of two splats depends on, beside the splats and their graphs."""

    rigid: bool = False
    ablation: Options = field(default_factory=Options)
    matching: MatchOptions = MatchOptions()
    rendering: RenderOptions = RenderOptions()
    verification: VerifyOptions = VerifyOptions()


@dataclass(frozen=True)
class FusionOptions:
    """Which Gaussians and which pixels a merge trusts."""

    in_front: float = 0.8
    """A Gaussian nearer than this share of another splat's depth hides that splat's surface."""
    blur: float = 0.03
    """A Gaussian wider than this share of its depth is a blur."""
    finer: float = 0.4
    """The difference of the Gaussians' log sizes at which one splat is sharper than another."""
    far_finer: float = 1.2
    """The difference at which the other is only a blur, and its depth means nothing."""
    same_depth: float = 0.1
    """The most that the log depths of one surface differ by."""
    voxel_side: float = 2.0
    """In standard deviations of the voxel's Gaussians."""
    colour_step: float = 0.5
    """Gaussians whose constant harmonics differ by more are not merged, which keeps edges."""


GRAPH = GraphOptions()
PAIR = PairOptions()
FUSION = FusionOptions()
