"""The frame of a posed model: metres east, north and up where GPS allows it, and otherwise level."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity, Vectors
from ns_splat.scene.upright import up_of
from ns_splat.sfm.georeference import GpsOptions, fit_to_gps, levelled, local_positions
from ns_splat.sfm.photos import PlainPhoto


def choose_frame(model: Any, photos: Sequence[PlainPhoto]) -> dict[str, Any]:
    """Moves a `pycolmap.Reconstruction` into its frame, and returns what the capture's summary says of that."""
    import pycolmap

    images = [model.image(number) for number in sorted(model.reg_image_ids())]
    positions, origin = local_positions([photos[image.image_id - 1] for image in images])
    centres = np.array([image.projection_center() for image in images])
    up = _up(model, images)
    fit = fit_to_gps(centres, positions, up, GpsOptions())
    moved = fit.local_from_model if fit else levelled(up)
    model.transform(pycolmap.Sim3d(moved.scale, pycolmap.Rotation3d(moved.rotation), moved.translation))
    return {
        "gps_fixes": int(np.isfinite(positions[:, 0]).sum()),
        "gps_error": fit and fit.median_error,
        "geodetic_origin": origin.tolist() if fit and origin is not None else None,
    }


def _up(model: Any, images: Sequence[Any]) -> Vectors:
    cameras = []
    for image in images:
        lens = image.camera
        intrinsics = lens.focal_length_x, lens.focal_length_y, lens.principal_point_x, lens.principal_point_y
        cameras.append(
            Camera(Similarity.from_matrix(image.cam_from_world().matrix()), *intrinsics, lens.width, lens.height)
        )
    points = np.array([point.xyz for point in model.points3D.values()], np.float32)
    zeros = np.zeros_like(points)
    rotations = np.tile(np.float32([1, 0, 0, 0]), (len(points), 1))
    return up_of(Gaussians(points, zeros - 12, rotations, zeros[:, 0], zeros[..., None]), cameras)
