"""The thresholds of posing. They are part of its cache keys."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class VideoOptions:
    """Which frames of a video become photos."""

    motion: float = 0.05
    """How far the view moves from one photo to the next, as a share of the picture's longer side."""
    max_frames: int = 400
    """Beyond this many, every second one is dropped, which bounds the time and memory of all later stages."""
    max_side: int = 1920
    """Pixels. A video holds little detail beyond this, and no default training uses more."""
    max_decoded: float = 1e10
    """Pixels: 40 s of 4K at 30 frames a second. In a longer video, frames that no other depends on are skipped,
    and so are stretches no longer than the mean distance between `max_frames` frames."""


@dataclass(frozen=True)
class GpsOptions:
    """When GPS is believed."""

    min_fixes: int = 4
    """Fewer cannot outvote a bad one."""
    min_error: float = 2.0
    """Metres. A receiver's error drifts slowly, so that a short walk can fit its fixes far better than they are."""
    min_spread: float = 2.5
    """The fixes must lie this many times their error from their middle, or they tell neither scale nor north."""
    max_tilt: float = 3.0
    """Degrees. If the fixes leave the vertical more open than this, the photos give it."""
    outlier: float = 4.0
    """A fix that misses by this many times the median miss is left out. So is the photos' vertical, if it differs
    from that of the fixes by this many times what they leave open."""
    trials: int = 200
    """Pairs of fixes that are tried. With half of all fixes bad, one pair in four is good."""
    prior_share: float = 0.25
    """A fix's deviation in bundle adjustment, as a share of the median miss. At 1, many keypoints would outweigh it,
    although they all share the error of one lens."""


@dataclass(frozen=True)
class SfmOptions:
    """How photos are matched and mapped."""

    max_side: int = 1280
    """Pixels of the picture in which keypoints are found. Time grows with the area."""
    keypoints: int = 4096
    """For each photo. The time to match two photos grows with its square."""
    enough_keypoints: int = 2000
    """If a photo has so many at half of `max_side`, its finest ones are not sought."""
    following: tuple[int, ...] = (1, 2, 3, 5)
    """Each photo is matched with those that come this many places after it."""
    retrieved: int = 6
    """And with this many others that look most like it, which closes loops."""
    nearby: int = 6
    """And with this many that GPS puts nearest to it."""
    ransac_trials: int = 500
    """For each pair: enough where half of its matches are right. Only pairs that do not overlap use them all."""
    min_ransac_trials: int = 10
    """Enough where nine in ten matches are right, as between neighbouring frames."""
    calibration_photos: int = 12
    """An unknown lens is measured on a few stretches of this many photos. They also bear a second radial term."""
    calibration_keypoints: int = 1500
    """Only the matches between so many of the largest keypoints are used for that."""
    min_in_order: float = 0.75
    """If this share of the photos matches the next one, they were taken on a walk, and their order is trusted."""
    min_inliers: int = 30
    """Matches with which a pair of a walk is trusted although no third photo confirms it: twice what chance gives."""
    triangle_degrees: float = 3.0
    """Three photos' rotations confirm each other if they add up to less. A single pair on a wall can be far off."""
    max_disagreement: float = 45.0
    """Degrees between a pair's rotation and that along trusted pairs: half the turn between a building's sides."""
    max_incremental: int = 40
    """Photos. The incremental mapper is the safer with unknown lenses, and the global one far faster for many."""
    tracks: int = 200
    """For each photo, on which the global mapper places the cameras. It triangulates all the others afterwards."""
    tolerance: float = 1e-4
    """The mappers' adjustments end when a step lowers the cost by less than this share. A last one goes on further."""
    noise: float = 0.5
    """Pixels. In that last adjustment, larger errors count linearly, and not squared."""
    max_strain: float = 0.02
    """The share by which GPS or EXIF's focal length may raise the reprojection error, before the photos overrule it."""
    min_observed: float = 0.7
    """A photo is posed again if it observes less than this share of the points that its matches lead to."""
    max_error: float = 4.0
    """Pixels, by which a point may miss its keypoint then. COLMAP's mappers allow the same."""
    min_points: int = 15
    """Points that a posed photo must see. The global mapper keeps even a photo that has lost them all."""
    min_parallax: float = 1.5
    """Degrees at the median point. Below it the photos were taken from one spot, and depths are noise."""
    min_posed: float = 0.3
    """The share of the photos that must be in some model. With fewer, a splat would show a scrap of the scene."""
    gps: GpsOptions = GpsOptions()
    seed: int = 0


@dataclass(frozen=True)
class ShadingOptions:
    """When vignetting and tone curves are undone, and how they are measured."""

    reach: float = 5.0
    """Pixels around a point over which its brightness is taken. Less would take blur for a lack of contrast."""
    values: tuple[float, float] = (20.0, 235.0)
    """Of 255. Darker values are mostly noise, and brighter ones may be clipped."""
    min_observations: int = 50
    """For each photo, on average."""
    noise: float = 0.01
    """A difference in log brightness. Larger ones count linearly, and not squared."""
    rounds: int = 5
    ridge: float = 0.1
    """Draws each term towards zero, as a tenth of an observation would. It decides only what those leave open."""
    gain: float = 0.5
    """The shading is undone if that leaves less than this share of the differences that gains alone leave. An ordinary
    lens leaves 0.6 to 0.9, and undoing that much helped on some captures and hurt on others."""


@dataclass(frozen=True)
class RefiningOptions:
    """When given cameras are bundle-adjusted, and how."""

    trial_photos: int = 8
    """So many neighbouring photos are adjusted first. If that gains nothing, the capture stays as it is."""
    trial_pixels: int = 150_000
    max_trial_stride: int = 4
    """Of a large capture, the trial takes up to every so many neighbours, which see points from farther apart."""
    pixels: int = 300_000
    """Of the pictures in which features are found."""
    max_degrees: float = 1.5
    """A ray may miss its point by this much under the given cameras."""
    max_error: float = 2.0
    """Pixels of those pictures, by which it may miss once the poses are adjusted."""
    noise: float = 0.5
    """Pixels of those pictures. Larger errors count linearly, and not squared."""
    min_points: int = 20
    """For each photo, on average. With fewer, the given cameras stay."""
    gain: float = 0.85
    """The share of the given cameras' error below which the adjusted ones replace them."""
    lens_gain: float = 0.95
    """The share of the remaining error below which the adjusted lenses are used too."""
    tolerance: float = 1e-4
    """Adjustment ends when a step lowers the cost by less than this share."""
    reaches: tuple[float, float] = (0.01, 0.001)
    """Viewing distances, within which the adjusted points are drawn to the capture's own, at first and at last."""
    icp_steps: int = 30
    shading: ShadingOptions = ShadingOptions()
