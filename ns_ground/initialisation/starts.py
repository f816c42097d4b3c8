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
from ns_ground.initialisation.solvers import align_cameras, pose_and_scale, register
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
        groups = _lift_matches(meta, retrieved, matcher, options)
        starts[kind] = (_photo_by_photo if kind == "colmap" else pose_and_scale)(meta.cameras, groups, options)
    if given is not None:
        # From a rough start, descent alone can settle on the next window. So what it renders is matched too.
        groups = _lift_matches(meta, [[view] for view in _feature_views(reference, meta, given)], by_patches, options)
        starts[GIVEN] = [given]
        starts["near the given"] = pose_and_scale(meta.cameras, groups, options)
    return {kind: places[: options.initialisation.proposals] for kind, places in starts.items()}


def _lift_matches(
    meta: MetaImage, views: list[list[View]], matcher: Matcher, options: Options
) -> list[Correspondences]:
    """One group for each photo and each of its views, at the view's depths."""
    groups = []
    for index, camera in enumerate(track(meta.cameras, "Matching photos with the reference")):
        for view in views[index]:
            matches = matcher(meta, index, view)
            points = unproject(view.photo.camera, view.depths, matches.in_view)
            tolerance = (matches.tolerance or options.initialisation.tolerance) * camera.fx
            groups.append(Correspondences.of(index, camera, matches.in_photo, points, tolerance))
    return groups


def _photo_by_photo(cameras: Sequence[Camera], groups: Sequence[Correspondences], options: Options) -> list[Similarity]:
    found = Correspondences.joined(groups)
    poses = [register(camera, found[found.photos == index], options) for index, camera in enumerate(cameras)]
    return list(filter(None, [align_cameras(cameras, poses)]))


@torch.no_grad()
def _feature_views(reference: Reference, meta: MetaImage, world_from_source: Similarity) -> Iterator[View]:
    for photo, camera, grid in zip(meta.photos, meta.placed(world_from_source), meta.patches, strict=True):
        features, depths = reference.carriers.patches(reference.carriers.patch_view(camera, grid), reference.features)
        yield View(replace(photo, camera=camera), depths.numpy(force=True), features)
