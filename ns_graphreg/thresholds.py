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

    min_ncc: float = 0.42
    """The least NCC of an accepted pose. Blurred or drifting captures reach little more at the right one, and a wall
    that is shifted by its wallpaper's period little less."""
    decisive_ncc: float = 0.65
    """With this NCC, no further poses are sought."""
    sharp_ncc: float = 0.82
    """With this NCC, a pose needs no test of whether it is fixed, and the finest detail can refine it."""
    min_coverage: float = 0.03
    """The share of the compared pixels that must show a common surface with detail."""
    conflict: tuple[float, float] = (0.25, 0.6)
    """Conflicting surface above the first share adds to the NCC that is needed. Above the second, none is enough."""
    finalists: int = 4
    """Poses of a batch that are refined to the end."""
    rounds: int = 7
    """Rounds of refinement within which a right pose comes to rest."""
    promising: float = 0.5
    """The share of the NCC to beat that a pose must have before it is refined."""
    rival: float = 0.8
    """Another pose with this share of the best NCC makes the answer ambiguous."""
    outvoted: tuple[float, int] = (2.0, 10)
    """A pose that is not decisive is refused if another has this many times its inliers, and this many more. A right
    one has four fifths of the most or more, and chance gives a few."""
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
class DriftOptions:
    """Matching two placed splats densely, and bending one onto the other."""

    views: int = 12
    """Views of each splat that are matched."""
    factor: int = 2
    """How many times smaller along each side the renders are."""
    rounds: int = 3
    """Rounds of matching and fitting."""
    matches_per_view: int = 600
    """Pixels of a view that are tried."""
    min_views: int = 4
    """Views that must have matches. Fewer could not tell drift from their own errors of depth."""
    min_ncc: float = 0.6
    """The local NCC that a match must have, once the flow is undone."""
    same_depth: float = 0.12
    """The most that the log depths of one surface differ by, drift included."""
    pixel_error: float = 0.7
    """The standard deviation of a match across an edge, in pixels."""
    depth_error: float = 0.05
    """The standard deviation of a match's log depth."""
    photos: int = 48
    """Pairs of photos that are matched."""
    photo_pixels: int = 120_000
    """Pixels in which a photo's features are sought."""
    photo_depth_error: float = 0.2
    """The standard deviation of the log depth behind a photo's feature, which no second splat has confirmed."""
    beside_photos: float = 0.15
    """What a gap between renders counts in a similarity, beside one between photos."""
    min_common: float = 0.1
    """The share of a photo's surface that its partner must show, less what it shows from far aside."""
    reach: float = 0.25
    """The most that drift and errors of depth part two matched features by, as a share of their depth."""
    min_matches: int = 12
    """Matches below which two photos have only chance ones."""
    nodes: int = 32
    """Nodes of the deformation. Drift is smooth, and more would follow the splats' own errors."""
    stiffness: float = 5.0
    """Neighbouring nodes that disagree by the inverse of this, in their distance, cost one standard deviation."""
    rigidity: float = 0.1
    """What a pixel of distortion within one of the splat's own views counts, beside a pixel between the splats."""
    least_gap: float = 0.2
    """Matches that fit more closely than this many standard deviations count no more for it."""
    min_gain: float = 0.1
    """A splat is bent only if that shortens the median gap by this many standard deviations,"""
    max_share: float = 0.8
    """and to at most this share of what the best similarity leaves."""


@dataclass(frozen=True)
class PairOptions:
    """All that the registration of two splats depends on, beside the splats and their graphs."""

    rigid: bool = False
    ablation: Options = field(default_factory=Options)
    matching: MatchOptions = MatchOptions()
    rendering: RenderOptions = RenderOptions()
    verification: VerifyOptions = VerifyOptions()
    drift: DriftOptions = DriftOptions()


@dataclass(frozen=True)
class FusionOptions:
    """Which Gaussians and which pixels a merge trusts."""

    views: int = 48
    """Views of each splat in which the splats are compared."""
    pixels: int = 20_000
    """Pixels in each of them."""
    min_views: float = 1.8
    """Views that must share a Gaussian's blend weight, for it to be more than one photo's guess."""
    same_side: float = 0.6
    """The cosine between two directions of view, above which a splat can be trusted from the second."""
    in_front: float = 0.8
    """A Gaussian nearer than this share of another splat's depth hides that splat's surface."""
    blur: float = 0.03
    """A Gaussian wider than this share of its depth is a blur."""
    same_depth: float = 0.1
    """The most that the log depths of one surface differ by."""
    alike: float = 0.08
    """The most that two renders of one surface differ by, as a share of white."""
    different: float = 0.15
    """The difference from which they show different things."""
    unusual: float = 8.0
    """It must also be this many times the view's median difference. Poor splats differ everywhere, changed or not."""
    doubt: float = 0.1
    """The share of its own blend weight that counts against a Gaussian having changed. A glimpse proves nothing."""
    hole: float = 0.03
    """The opacity that a Gaussian's pixels must lose on average, for dropping it to leave a hole."""
    duplicate: float = 0.7
    """The share of a Gaussian's pixels in which another splat must be able to replace it."""
    finer: float = 0.1
    """The difference of the Gaussians' log sizes at which one splat is sharper than another."""
    far_finer: float = 0.7
    """The difference at which the other's views would blur it, if they show their own Gaussians' width."""
    visible_blur: float = 0.008
    """The share of its depth from which a Gaussian is several pixels wide in a photo."""
    marked: float = 0.3
    """The share of a pixel that must show a changed or outdone thing, for the pixel to be masked."""
    foreign: float = 0.02
    """The share of its blend weight that a Gaussian must have in other splats' views, to be trained."""
    resolved: float = 2.0
    """Blend weight in the merge's views, in pixels, below which they cannot tell what a Gaussian should be."""
    voxel_side: float = 2.0
    """In standard deviations of the voxel's Gaussians."""
    colour_step: float = 0.5
    """Gaussians whose constant harmonics differ by more are not merged, which keeps edges."""


GRAPH = GraphOptions()
PAIR = PairOptions()
DRIFT = DriftOptions()
FUSION = FusionOptions()
