"""Bundle adjustment by pycolmap, in which points of the reference are ground control points."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ns_ground.options import AdjustmentOptions
from ns_ground.shots import moved
from ns_splat.files.captures import Shot
from ns_splat.files.captures.lens import Lens
from ns_splat.files.captures.tracks import Tracks
from ns_splat.scene.similarity import Similarity
from ns_splat.sfm.models import lens_and_pose, model_of, quiet_pycolmap

TINY = 1000
"""Pixels. In so small a picture, the loss treats hardly anything as an outlier."""


def bundle_adjust(
    shots: Sequence[Shot],
    tracks: Tracks,
    control: Tracks,
    pixels: int,
    options: AdjustmentOptions,
    fixed: Collection[str] = (),
    calibrated: Collection[str] = (),
) -> tuple[list[Shot], Tracks]:
    """The poses, lenses and points that fit the observations best. The `control` points and `fixed` photos stay.

    So do the lenses of `calibrated` photos. The loss is Cauchy's, at a scale of one pixel in a picture of `pixels`.
    """
    import pycolmap

    centre = np.mean([shot.camera.centre for shot in shots], axis=0)
    local_from_world = Similarity(translation=-centre)  # Survey coordinates would drown the rotations' derivatives.
    factors = {shot.name: math.sqrt(pixels / (shot.lens.width * shot.lens.height)) for shot in shots}
    local = [replace(shot, lens=_scaled(shot.lens, factors[shot.name])) for shot in moved(shots, local_from_world)]
    # COLMAP wants two observations even of a constant point, so each control point's own is repeated.
    both = Tracks.joined([tracks.seen_twice(factors), control.also_seen(control)]).transformed(local_from_world)
    scaled = {name: (at * factors[name], rows) for name, (at, rows) in both.observations.items() if name in factors}
    model = model_of(local, replace(both, observations=scaled))

    config = pycolmap.BundleAdjustmentConfig()
    for row in range(len(tracks), len(both)):
        config.add_constant_point(row + 1)
    for number, shot in enumerate(shots, start=1):
        image = model.image(number)
        if shot.name in fixed or shot.name in calibrated:
            config.set_constant_cam_intrinsics(image.camera_id)
        if shot.name in fixed:
            config.set_constant_rig_from_world_pose(image.frame_id)
        if shot.name in fixed or image.num_points3D >= options.min_observations:
            config.add_image(number)
    with quiet_pycolmap():
        pycolmap.create_default_bundle_adjuster(_settings(options), config, model).solve()

    world_from_local = local_from_world.inverse()
    try:
        adjusted = [
            shot if shot.name in fixed else _read(shot, model.image(number), factors[shot.name], local_from_world)
            for number, shot in enumerate(shots, start=1)
        ]
    except ValueError:  # Chance matches at a wrong place can lead to parameters that describe no lens.
        return list(shots), tracks
    positions = np.reshape([model.point3D(row + 1).xyz for row in range(len(tracks))], (-1, 3))
    return adjusted, tracks.at(world_from_local.apply(positions))


def _read(shot: Shot, image: Any, factor: float, local_from_world: Similarity) -> Shot:
    """The shot with the pose and lens of a `pycolmap.Image`, whose pixel positions were multiplied by `factor`."""
    scaled, camera_from_local = lens_and_pose(image)
    lens = _scaled(scaled, 1 / factor)
    return replace(shot, lens=lens, camera=lens.pinhole(camera_from_local @ local_from_world))


def _scaled(lens: Lens, factor: float) -> Lens:
    """The lens for pixel positions that are multiplied by `factor`."""
    return replace(lens, fx=factor * lens.fx, fy=factor * lens.fy, cx=factor * lens.cx, cy=factor * lens.cy)


def _settings(options: AdjustmentOptions) -> Any:
    import pycolmap

    settings = pycolmap.BundleAdjustmentOptions(print_summary=False)
    settings.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    settings.ceres.solver_options.max_num_iterations = options.iterations
    settings.ceres.solver_options.function_tolerance = options.converged
    settings.ceres.solver_options.num_threads = 1  # Sums in a fixed order give one result for a seed.
    return settings
