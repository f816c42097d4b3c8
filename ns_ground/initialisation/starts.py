"""The kinds of start: retrieve views, match them, lift the matches to 3D, and solve."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from ns_ground.correspondences import Correspondences
from ns_ground.features.meta_image import MetaImage
from ns_ground.features.renderer import unproject
from ns_ground.initialisation.lightglue import LightGlue
from ns_ground.initialisation.matching import Matcher, by_patches, by_sift, retrieve
from ns_ground.initialisation.solvers import Registration, align_cameras, pose_and_scale, register
from ns_ground.initialisation.triangulation import triangulated
from ns_ground.options import Options
from ns_ground.reference import Reference, View
from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.similarity import Similarity

GIVEN = "given"


def find_starts(
    reference: Reference, meta: MetaImage, options: Options, given: Similarity | None = None
) -> dict[str, list[Similarity]]:
    """Starts by their kind, each list best first. SIFT is exact where it works; DINOv2 bridges any change of look."""
    kinds = {"auto": ["gdls", "patches"], "none": []}.get(options.search, [options.search])
    retrieved = [retrieve(reference, grid, options.initialisation.retrieved) for grid in meta.patches if kinds]
    starts = {}
    for kind in kinds:
        matcher: Matcher = by_patches if kind == "patches" else by_sift
        if kind == "lightglue":
            matcher = LightGlue(reference.dino.device, options.match_model)
        groups = _all_groups(meta, retrieved, matcher, options)
        starts[kind] = (_photo_by_photo if kind == "colmap" else pose_and_scale)(meta.cameras, groups, options)
    if given is not None:
        # From a rough start, descent alone can settle on the next window. So what it renders is matched too.
        groups = _all_groups(meta, [[view] for view in _feature_views(reference, meta, given)], by_patches, options)
        starts[GIVEN] = [given]
        starts["near the given"] = pose_and_scale(meta.cameras, groups, options)
    return {kind: places[: options.initialisation.proposals] for kind, places in starts.items()}


def register_exactly(reference: Reference, meta: MetaImage, options: Options) -> list[Registration | None]:
    """Each photo's own pose and focal length, if enough triangulated keypoints tell them."""
    limits = options.initialisation
    registered = []
    for index, camera in enumerate(meta.cameras):
        found = triangulated(meta, index, retrieve(reference, meta.patches[index], limits.retrieved), limits)
        registered.append(_best_registration(camera, [found], options))
    return registered


def measure_zoom(reference: Reference, meta: MetaImage, options: Options) -> float:
    """The factor on a single photo's focal length. It is 1 unless another fits clearly more matches."""
    (camera,) = meta.cameras
    limits = options.initialisation
    views = retrieve(reference, meta.patches[0], limits.retrieved)
    exact, *sift = groups_of(meta, 0, views, by_sift, options)
    for groups in ([exact], sift, groups_of(meta, 0, views, by_patches, options)):
        if best := _best_registration(camera, groups, options):
            return best.zoom
    return 1.0


def _best_registration(camera: Camera, groups: Sequence[Correspondences], options: Options) -> Registration | None:
    """The one with the most inliers, if it has enough. Another focal length must give clearly more."""
    found = [register(camera, group, options, any_zoom) for any_zoom in (False, True) for group in groups]
    enough = [each for each in found if each and len(each.inliers) >= options.initialisation.exact_inliers]
    handicap = 1 + options.adjustment.min_gain
    return max(enough, key=lambda each: len(each.inliers) / (1 if each.zoom == 1 else handicap), default=None)


def groups_of(
    meta: MetaImage, index: int, views: Sequence[View], matcher: Matcher, options: Options
) -> list[Correspondences]:
    """A photo's matches with each view, at the view's depths. SIFT's begin with those that can be triangulated."""
    camera = meta.cameras[index]
    groups = [triangulated(meta, index, views, options.initialisation)] if matcher is by_sift else []
    for view in views:
        matches = matcher(meta, index, view)
        points = unproject(view.photo.camera, view.depths, matches.in_view)
        tolerance = (matches.tolerance or options.initialisation.tolerance) * camera.fx
        groups.append(Correspondences.of(index, camera, matches.in_photo, points, tolerance))
    return groups


def _all_groups(meta: MetaImage, views: list[list[View]], matcher: Matcher, options: Options) -> list[Correspondences]:
    indices = track(range(len(views)), "Matching photos with the reference")
    return [group for index in indices for group in groups_of(meta, index, views[index], matcher, options)]


def _photo_by_photo(cameras: Sequence[Camera], groups: Sequence[Correspondences], options: Options) -> list[Similarity]:
    found = Correspondences.joined(groups)
    registered = [register(camera, found[found.photos == index], options) for index, camera in enumerate(cameras)]
    poses = [each and each.camera_from_world for each in registered]
    if len(cameras) == 1:
        return [pose.inverse() @ cameras[0].camera_from_world for pose in poses if pose]
    return list(filter(None, [align_cameras(cameras, poses)]))


@torch.no_grad()
def _feature_views(reference: Reference, meta: MetaImage, world_from_source: Similarity) -> Iterator[View]:
    for photo, camera, grid in zip(meta.photos, meta.placed(world_from_source), meta.patches, strict=True):
        features, depths = reference.carriers.patches(reference.carriers.patch_view(camera, grid), reference.features)
        yield View(replace(photo, camera=camera), depths.numpy(force=True), features)
