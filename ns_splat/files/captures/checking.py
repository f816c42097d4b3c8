"""Tests a capture's poses, lenses and seed points against its photos, before any time is spent on training.

Features are matched between a few pairs of photos, without the poses. The rays through two matched features must
then meet in front of both cameras, and near the seed points. Last, each photo must show the points that its neighbours
triangulate where its own pose puts them.
"""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ns_splat.errors import InputError
from ns_splat.files.captures.capture import Capture
from ns_splat.files.captures.layout import transforms_file
from ns_splat.files.captures.matching import Features, detect, match, ranked_partners
from ns_splat.files.captures.photos import load_photos
from ns_splat.progress import working
from ns_splat.scene.blocks import in_threads
from ns_splat.scene.camera import OPENCV_FROM_OPENGL, Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced

logger = logging.getLogger(__name__)

_ANCHORS = 7
_PIXELS = 70_000
_MIN_MATCHES = 20
_MIN_PAIRS = 3
# These three are in pixels of the shrunk photos.
_MIN_MOTION = 4.0  # A feature that stays where it is, as behind a turntable or in a watermark, says nothing.
_SHARP = 0.8  # Solved poses err by a quarter of this.
_HOPELESS = 8.0  # Over a degree, which is more than a phone's own tracking errs between neighbouring photos.
_EXPLAINED = 4  # A cause is believed if undoing it divides the error by this.
_MIN_PARALLAX = np.radians(2)
_NEAR_SEEDS = 0.05  # in depths
_MIN_NEAR = 0.4  # Of the spots, nine in ten are near sound seeds, and about a quarter near those of a turned room.
_NEIGHBOURS = 4
_MISPLACED = 3.0  # in pixels of the shrunk photos: over half a degree
_MIN_AGREEING = 0.1  # Repeated things match wrongly, so this share of agreeing points is enough to keep a photo.

Change = Callable[[Camera], Camera]


def _unchanged(camera: Camera) -> Camera:
    return camera


@dataclass(frozen=True, eq=False)
class _Pair:
    """Two photos, and the pixels (n, 2) in each that show the same spots."""

    cameras: tuple[Camera, Camera]
    pixels: tuple[NDArray[np.float64], NDArray[np.float64]]


@working("Checking the cameras against the photos")
def checked(capture: Capture) -> Capture:
    """The capture, with wrongly posed photos marked `unused`, and without seed points that the photos contradict.

    Raises InputError, with the likely cause, if the cameras contradict the photos as a whole. Photos with too little
    texture or overlap to tell pass.
    """
    shots = capture.shots
    features = list(in_threads(lambda photo: detect(photo, _PIXELS), load_photos(shots, _PIXELS)))
    pairs = _matched_pairs(features)
    if len(pairs) < _MIN_PAIRS:
        return capture
    if _error(pairs) >= _SHARP:
        _explain_misfit(capture, pairs)
    elif misplaced := [shots[index].name for index in _misplaced(features)]:
        for name in misplaced:
            logger.warning(f"{name} is left out: its pose contradicts the photos around it")
        capture = capture.without(misplaced)
    if capture.points and not _seeds_fit(capture.points.positions, pairs):
        logger.warning(
            f"{capture.points_file or capture.path}: the seed points are not where the photos show surfaces, so they"
            " are set aside. Are they in another frame than the cameras?"
        )
        return replace(capture, points=None)
    return capture


def _explain_misfit(capture: Capture, pairs: list[_Pair]) -> None:
    """Refuses cameras that have a known mistake or are hopeless, and warns of those that are only rough."""
    error = _error(pairs)
    least, cause = min((_error(pairs, undo), cause) for cause, undo in _causes(capture))
    pixels = error * capture.shots[0].camera.width / pairs[0].cameras[0].width
    misfit = f"{capture.path}: the cameras miss what the photos show by about {pixels:.0f} pixels"
    remedy = "Give a folder of the photos alone to have them posed afresh"
    hopeless = error > _HOPELESS and not any(_error([pair]) < _SHARP for pair in pairs)
    if least < min(error / _EXPLAINED, _HOPELESS / 2 if hopeless else _SHARP):
        raise InputError(f"{misfit}. The likely cause: {cause}")
    if hopeless:
        raise InputError(f"{misfit}. Were the photos renamed, cropped or turned after they were posed? {remedy}")
    logger.warning(f"{misfit}. Unless they can be refined, the result will be blurred")


def _causes(capture: Capture) -> Iterator[tuple[str, Change]]:
    """The usual mistakes, each with the function that undoes it."""
    flip = Similarity(OPENCV_FROM_OPENGL)
    if transforms_file(capture.path):
        axes = 'the poses have other camera axes than stated. For OpenCV\'s, add "camera_axes": "opencv" to the file'
        inverse = "each transform_matrix is world-to-camera, where camera-to-world is expected"
        file_from_ours = flip
    else:
        axes = "the poses have OpenGL's camera axes, where COLMAP has OpenCV's"
        inverse = "the poses are camera-to-world, where COLMAP has world-to-camera"
        file_from_ours = Similarity()

    def posed(change: Callable[[Similarity], Similarity]) -> Change:
        return lambda camera: replace(camera, camera_from_world=change(camera.camera_from_world))

    def inverted(pose: Similarity) -> Similarity:
        return file_from_ours @ (file_from_ours @ pose).inverse()

    def zoomed(factor: float) -> Change:
        return lambda camera: camera.zoomed(factor)

    def centred(camera: Camera) -> Camera:
        factor = camera.width / 2 / (camera.cx or 1)
        return replace(camera.zoomed(factor), cx=camera.width / 2, cy=camera.cy * factor)

    half_turn = Similarity(np.diag([-1.0, -1, 1]))
    yield axes, posed(lambda pose: flip @ pose)
    yield inverse, posed(inverted)
    yield f"{inverse}, and has the other of OpenCV's and OpenGL's axes", posed(lambda pose: flip @ inverted(pose))
    yield "the photos were turned upside down after they were posed", posed(lambda pose: half_turn @ pose)
    yield "the focal length and principal point are for photos of another size", centred
    for factor in np.geomspace(1 / 4, 4, 57):
        yield f"the focal length should be about {factor:.2g} times what is stated", zoomed(factor)


def _stride(photos: int) -> int:
    """How far apart in name order neighbours are. Frames of a video differ too little from the next."""
    return 1 + min(4, photos // 100)


def _matched_pairs(features: Sequence[Features]) -> list[_Pair]:
    """Photos spread over the capture, each with a neighbour by pose and, as the poses may be wrong, one by name."""
    cameras = [each.camera for each in features]
    stride = _stride(len(cameras))
    chosen = set()
    anchors = evenly_spaced(range(max(0, len(cameras) - stride)), _ANCHORS)
    for anchor, ranked in zip(anchors, ranked_partners(anchors, cameras), strict=True):
        partners = [anchor + stride, *ranked[:stride][-1:]]
        chosen |= {(min(anchor, partner), max(anchor, partner)) for partner in partners}
    return [pair for a, b in sorted(chosen) if (pair := _verified(features[a], features[b]))]


def _misplaced(features: Sequence[Features]) -> list[int]:
    """The photos that do not show their neighbours' points where their own poses put them."""
    cameras = [each.camera for each in features]
    stride = _stride(len(cameras))

    @cache
    def matches(a: int, b: int) -> NDArray[np.intp]:
        return match(features[a], features[b]) if a < b else matches(b, a)[:, ::-1]

    def misses(index: int, partners: set[int]) -> NDArray[np.float64]:
        """In pixels, for each feature that two of the partners show too, and agree on."""
        found = [np.empty(0)]
        for a, b in itertools.combinations(sorted(partners & set(range(len(cameras)))), 2):
            first = matches(index, a)
            second = matches(index, b)
            own, in_a, in_b = np.intersect1d(first[:, 0], second[:, 0], return_indices=True)
            pixels = features[a].pixels[first[in_a, 1]], features[b].pixels[second[in_b, 1]]
            points, sure = _sure_points(_Pair((cameras[a], cameras[b]), pixels))
            seen = cameras[index].camera_from_world.apply(points[sure])
            found.append(_misses(cameras[index], seen, features[index].pixels[own[sure]]))
        return np.concatenate(found)

    def is_misplaced(index: int) -> bool:
        by_name = {index - stride, index + stride}
        errors = misses(index, by_name)
        if len(errors) >= _MIN_MATCHES / 2 and np.median(errors) < _MISPLACED:
            return False
        by_name |= {index + step * stride for step in (-3, -2, 2, 3)}
        by_pose = next(ranked_partners([index], cameras))[stride - 1 :: stride][:_NEIGHBOURS]
        errors = misses(index, {*by_name, *by_pose})
        return len(errors) >= _MIN_MATCHES and bool(np.mean(errors < _MISPLACED) < _MIN_AGREEING)

    return [index for index, wrong in enumerate(in_threads(is_misplaced, range(len(cameras)))) if wrong]


def _verified(a: Features, b: Features) -> _Pair | None:
    """The matches that agree on some epipolar geometry, if there are enough to show that the photos overlap."""
    import cv2

    matches = match(a, b)
    first = a.pixels[matches[:, 0]]
    second = b.pixels[matches[:, 1]]
    moved = np.linalg.norm(first - second, axis=1) > _MIN_MOTION
    first, second = first[moved], second[moved]
    if len(first) < _MIN_MATCHES:
        return None
    fundamental, inliers = cv2.findFundamentalMat(first, second, cv2.FM_RANSAC, 1.0, 0.99, 300)
    if fundamental is None or inliers.sum() < max(_MIN_MATCHES, len(first) / 2):
        return None
    kept = inliers.ravel() > 0
    return _Pair((a.camera, b.camera), (first[kept], second[kept]))


def _error(pairs: list[_Pair], change: Change = _unchanged) -> float:
    """The error of the better pairs, since repeated windows or chairs make some pairs match wrongly."""
    errors = [np.median(_triangulated(pair, change)[1]) for pair in pairs]
    return float(np.quantile(errors, 0.3))


def _triangulated(pair: _Pair, change: Change = _unchanged) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each match's point, and by how much that misses the match in the second picture, in pixels.

    Where the rays do not meet in front of the cameras, the point is the one at infinity, and is given as NaN.
    """
    a, b = map(change, pair.cameras)
    first = a.rays(pair.pixels[0]) @ a.camera_from_world.rotation
    second = b.rays(pair.pixels[1]) @ b.camera_from_world.rotation
    baseline = b.centre - a.centre
    normals = np.cross(first, second)
    with np.errstate(divide="ignore", invalid="ignore"):
        depths = [(np.cross(baseline, ray) * normals).sum(axis=1) / (normals**2).sum(axis=1) for ray in (second, first)]
        offsets = np.where((np.minimum(*depths) > 0)[:, None], first * depths[0][:, None], np.nan)
    seen = np.where(np.isnan(offsets), first, offsets - baseline) @ b.camera_from_world.rotation.T
    return a.centre + offsets, _misses(b, seen, pair.pixels[1])


def _misses(camera: Camera, seen: NDArray[np.float64], pixels: NDArray[np.float64]) -> NDArray[np.float64]:
    """How far from `pixels` the camera shows points that are given in its own frame."""
    rays = seen[:, :2] / seen[:, 2:].clip(min=1e-9 * np.linalg.norm(seen, axis=1, keepdims=True))
    misses = np.linalg.norm(rays * [camera.fx, camera.fy] + [camera.cx, camera.cy] - pixels, axis=1)
    return np.minimum(misses, camera.width)


def _sure_points(pair: _Pair) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each match's point, and whether its rays meet, at an angle that fixes its depth."""
    points, errors = _triangulated(pair)
    first, second = (points - camera.centre for camera in pair.cameras)
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return points, (errors < _SHARP) & (np.linalg.norm(np.cross(first, second), axis=1) > _MIN_PARALLAX * lengths)


def _seeds_fit(seeds: NDArray[np.float64], pairs: list[_Pair]) -> bool:
    """Whether a fair share of the spots that the photos show has a seed point nearby, for the seeds' own spacing."""
    from scipy.spatial import KDTree

    tree = KDTree(np.unique(sample(seeds, 50_000), axis=0))
    spacing = np.median(tree.query(sample(tree.data, 1000), 2)[0][:, 1])
    near = []
    for pair in pairs:
        points, sure = _sure_points(pair)
        depths = np.linalg.norm(points - pair.cameras[0].centre, axis=1)
        near += list(tree.query(points[sure])[0] < np.maximum(2 * spacing, _NEAR_SEEDS * depths[sure]))
    return len(near) < _MIN_MATCHES * _MIN_PAIRS or bool(np.mean(near) > _MIN_NEAR)
