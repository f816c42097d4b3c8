"""Bundle adjustment of cameras that are only roughly right, such as those from a phone's own tracking."""

from __future__ import annotations

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from ns_splat.align.icp import icp
from ns_splat.files.captures import Capture, Shot, load_photos
from ns_splat.files.captures.matching import choose_pairs, ranked_partners
from ns_splat.files.captures.tracks import Tracks
from ns_splat.files.captures.triangulation import MatchedPhotos, matched, triangulate
from ns_splat.progress import working
from ns_splat.scene.extent import sample
from ns_splat.scene.photo import Points
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import viewing_distance
from ns_splat.sfm.adjusting import all_images
from ns_splat.sfm.copying import copy_capture
from ns_splat.sfm.models import model_of, quiet_pycolmap, with_cameras_of
from ns_splat.sfm.options import RefiningOptions
from ns_splat.sfm.shading import responses

logger = logging.getLogger(__name__)

_DEFAULTS = RefiningOptions()
# Points in a camera's frame, in viewing distances. Two are near and two are far, so together they fix a pose.
_ANCHORS = np.array([[-0.2, -0.2, 0.6], [0.2, 0.2, 0.6], [-0.5, 0.5, 1.5], [0.5, -0.5, 1.5]])


@dataclass(frozen=True, eq=False)
class _Bundle:
    """Shots, and the points that they observe in the pixels of the stored photos."""

    shots: Sequence[Shot]
    tracks: Tracks
    error: float = math.inf
    """The median reprojection error, once the bundle is adjusted."""


def refine(capture: Capture, folder: Path) -> bool:
    """Writes the capture into `folder` with better cameras, if it can find any. Without pycolmap it cannot."""
    given = [shot for shot in capture.shots if not shot.unused]
    shots = adjusted(given, capture.points) if find_spec("pycolmap") else None
    if shots is None:
        return False
    copy_capture(replace(capture, shots=tuple(shots)), folder)
    logger.info(f"The cameras' poses, lenses or shading were refined, as they fitted badly. They are in {folder}.")
    return True


def adjusted(
    shots: Sequence[Shot], points: Points | None = None, options: RefiningOptions = _DEFAULTS
) -> list[Shot] | None:
    """The shots with better poses, lenses and responses, or None if theirs fit the photos about as well.

    The frame stays that of the given cameras, and of the capture's own `points` if it has any.
    """
    # The solver is precise only near the origin.
    given_from_local = Similarity(translation=shots[0].camera.centre)
    local_from_given = given_from_local.inverse()
    local = [shot.transformed(local_from_given) for shot in shots]
    with quiet_pycolmap():
        if not _is_rough(local, options):
            return None
        with working("Refining the cameras"):
            bundle = _improved(local, options.pixels, options)
    if bundle is None:
        return None
    if points is not None and bundle.shots[0].camera is not local[0].camera:
        given_from_local = _onto(points, bundle, given_from_local, options)
    return [shot.transformed(given_from_local) for shot in bundle.shots]


@working("Checking the cameras against the photos")
def _is_rough(shots: Sequence[Shot], options: RefiningOptions) -> bool:
    """Whether adjustment improves a few small photos that stand near each other, which is quick to try."""
    middle = len(shots) // 2
    neighbours = [middle, *next(ranked_partners([middle], [shot.camera for shot in shots]))]
    stride = min(options.max_trial_stride, 1 + len(shots) // (4 * options.trial_photos))
    trial = [shots[index] for index in neighbours[::stride][: options.trial_photos]]
    return _improved(trial, options.trial_pixels, options) is not None


def _improved(shots: Sequence[Shot], pixels: int, options: RefiningOptions) -> _Bundle | None:
    """With better cameras, or better responses, or both. None if the given ones will do."""
    photos = load_photos(shots, pixels)
    cameras = [photo.camera for photo in photos]
    matches = matched(photos, choose_pairs(cameras, len(cameras)), pixels * len(photos))
    noise = options.noise * shots[0].camera.width / cameras[0].width
    loose = triangulate(matches, math.radians(options.max_degrees) * cameras[0].fx)
    if len(loose) < options.min_points * len(shots):
        return None
    rough = _adjust(_Bundle(shots, _in_stored_pixels(loose, shots, matches)), shots, noise, options)

    # The better poses tell wrong matches from right ones.
    for shot in rough.shots:
        if own := matches.features.get(shot.name):
            camera = replace(own.camera, camera_from_world=shot.camera.camera_from_world)
            matches.features[shot.name] = replace(own, camera=camera)
    tracks = triangulate(matches, options.max_error)
    if len(tracks) < options.min_points * len(shots):
        return None
    given = _Bundle(shots, _in_stored_pixels(tracks, shots, matches))
    better = _better_cameras(given, rough.shots, noise, options)
    if any(shot.response for shot in shots) or not (found := responses(photos, tracks, options.shading)):
        return better
    bundle = better or given
    return replace(bundle, shots=[replace(shot, response=own) for shot, own in zip(bundle.shots, found, strict=True)])


def _better_cameras(given: _Bundle, start: Sequence[Shot], noise: float, options: RefiningOptions) -> _Bundle | None:
    """Frees the poses, and then the lenses too. Each must lower the error by more than fitting the noise does."""
    best = _adjust(_Bundle(start, given.tracks), given.shots, noise, options)
    with suppress(ValueError):  # The lens that was found describes no camera.
        shared = replace(best, shots=_sharing_lenses(best.shots))
        calibrated = _adjust(shared, [], noise, options, lenses=True)  # Anchors would hold the lenses too.
        if calibrated.error < options.lens_gain * best.error:
            anchored = [replace(shot, lens=own.lens) for shot, own in zip(given.shots, calibrated.shots, strict=True)]
            best = _adjust(calibrated, anchored, noise, options)
    return best if best.error < options.gain * _adjust(given, [], noise, options, poses=False).error else None


def _sharing_lenses(shots: Sequence[Shot]) -> list[Shot]:
    """Photos that each state a lens of their own, as a phone's tracking does, get the median one of their size.

    A lens that is adjusted on one photo fits that photo's noise.
    """
    uses = Counter(shot.lens for shot in shots)
    by_size = defaultdict(list)
    for lens in sorted((lens for lens in uses if uses[lens] == 1), key=lambda lens: lens.fx):
        by_size[lens.width, lens.height].append(lens)
    medians = {lens: alike[len(alike) // 2] for alike in by_size.values() for lens in alike}
    return [replace(shot, lens=medians.get(shot.lens, shot.lens)) for shot in shots]


def _in_stored_pixels(tracks: Tracks, shots: Sequence[Shot], matches: MatchedPhotos) -> Tracks:
    """The features were found in small, undistorted pictures."""
    observations = {}
    for shot in shots:
        if shot.name in tracks.observations:
            pixels, rows = tracks.observations[shot.name]
            rays = matches.features[shot.name].camera.rays(pixels)
            observations[shot.name] = shot.lens.project(rays[:, :2]), rows
    return replace(tracks, observations=observations)


def _adjust(
    bundle: _Bundle,
    given: Sequence[Shot],
    noise: float,
    options: RefiningOptions,
    poses: bool = True,
    lenses: bool = False,
) -> _Bundle:
    """Adjusts the points, and those parts of the cameras that are asked for. Errors beyond `noise` count linearly."""
    import pycolmap

    count = len(bundle.tracks)
    model = model_of(bundle.shots, _anchored(bundle.tracks, given), distorting=lenses)
    config = all_images(model)
    for camera, uses in Counter(image.camera_id for image in model.images.values()).items():
        if uses == 1:
            config.set_constant_cam_intrinsics(camera)
    for number in range(count, model.num_points3D()):
        config.add_constant_point(number + 1)
    settings = pycolmap.BundleAdjustmentOptions(
        print_summary=False, refine_rig_from_world=poses, refine_focal_length=lenses, refine_extra_params=lenses
    )
    settings.ceres.loss_function_type = pycolmap.LossFunctionType.SOFT_L1
    settings.ceres.loss_function_scale = noise
    settings.ceres.solver_options.function_tolerance = options.tolerance
    settings.ceres.solver_options.num_threads = 1  # More would sum in no fixed order.
    pycolmap.create_default_bundle_adjuster(settings, config, model).solve()

    model.update_point_3d_errors()
    solved = [model.point3D(number + 1) for number in range(count)]
    tracks = bundle.tracks.at(np.array([point.xyz for point in solved]))
    return _Bundle(with_cameras_of(model, bundle.shots), tracks, float(np.median([point.error for point in solved])))


def _anchored(tracks: Tracks, given: Sequence[Shot]) -> Tracks:
    """With a few further points for each photo, which it alone observes, just where its given camera shows them.

    Held fixed, they are a weak prior on that camera. They keep the frame, stop a long walk from drifting, and hold a
    photo that has no matches.
    """
    if not given:
        return tracks
    anchors = _ANCHORS * viewing_distance(tracks.points.positions, [shot.camera for shot in given])
    positions = [tracks.points.positions]
    observations = {}
    for index, shot in enumerate(given):
        positions.append(shot.camera.camera_from_world.inverse().apply(anchors))
        first = len(positions[0]) + index * len(anchors)
        pixels, rows = tracks.observations.get(shot.name, (np.empty((0, 2)), []))
        own = shot.lens.project(anchors[:, :2] / anchors[:, 2:])
        # Twice, as COLMAP takes no point with a single observation.
        observations[shot.name] = np.vstack([pixels, own, own]), [*rows, *2 * [*range(first, first + len(anchors))]]
    joined = np.vstack(positions)
    return Tracks(Points(joined, np.zeros(joined.shape, np.uint8)), observations)


def _onto(points: Points, bundle: _Bundle, guess: Similarity, options: RefiningOptions) -> Similarity:
    """The guess, corrected to lay the bundle's points on these. A few rough cameras fix a frame less well."""
    own = bundle.tracks.points.positions
    distance = viewing_distance(own, [shot.camera for shot in bundle.shots])
    reaches = distance * np.geomspace(*options.reaches, options.icp_steps)
    return icp(sample(own, 5000), KDTree(points.positions), [guess], reaches, rigid=False, soft=True)[0]
