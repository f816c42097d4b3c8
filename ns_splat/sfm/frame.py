"""The frame of a posed model: metres east, north and up where GPS allows it, and otherwise level."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity, Vectors
from ns_splat.scene.upright import up_of
from ns_splat.sfm.adjusting import all_images, reprojection_error, robust_adjustment
from ns_splat.sfm.georeference import GpsFit, fit_to_gps, levelled, local_positions
from ns_splat.sfm.options import SfmOptions
from ns_splat.sfm.photos import PlainPhoto


def in_frame(model: Any, photos: Sequence[PlainPhoto], options: SfmOptions) -> tuple[Any, dict[str, Any]]:
    """A `pycolmap.Reconstruction` in its frame, and what the capture's summary says of that frame."""
    import pycolmap

    numbers = sorted(model.reg_image_ids())
    positions, origin = local_positions([photos[number - 1] for number in numbers])

    def fitted(model: Any) -> GpsFit | None:
        centres = np.array([model.image(number).projection_center() for number in numbers])
        return fit_to_gps(centres, positions, _up(model), options.gps)

    fit = fitted(model)
    if fit and fit.exact:
        fixes = {numbers[index]: positions[index] for index in fit.inliers}
        deviation = options.gps.prior_share * fit.median_error
        focals = {model.image(number).camera_id: focal for number in numbers if (focal := photos[number - 1].focal)}
        limit = (1 + options.max_strain) * reprojection_error(model)
        # What the photos leave open, the priors decide: first GPS and EXIF together, and else GPS alone.
        attempts = (_adjusted(model, fixes, deviation, held, options) for held in ([focals, {}] if focals else [{}]))
        model = next((each for each in attempts if reprojection_error(each) <= limit), model)
        fit = fitted(model)
    moved = fit.local_from_model if fit else levelled(_up(model))
    model.transform(pycolmap.Sim3d(moved.scale, pycolmap.Rotation3d(moved.rotation), moved.translation))
    return model, {
        "gps_fixes": int(np.isfinite(positions[:, 0]).sum()),
        "gps_error": fit and fit.median_error,
        "geodetic_origin": origin.tolist() if fit and origin is not None else None,
    }


def _adjusted(
    model: Any, fixes: dict[int, Vectors], deviation: float, focals: dict[int, float], options: SfmOptions
) -> Any:
    """A copy, bundle-adjusted with the fixes as priors, and with any `focals` held, by camera id.

    Photos from above can tell neither lens distortion from a domed ground, nor the focal length from the height.
    """
    import pycolmap

    adjusted = copy.deepcopy(model)
    for number, focal in focals.items():
        adjusted.camera(number).focal_length = focal
    priors = [
        pycolmap.PosePrior(
            corr_data_id=model.image(number).data_id,
            position=position,
            position_covariance=max(deviation, 0.01) ** 2 * np.eye(3),  # No receiver is better than a centimetre.
            coordinate_system=pycolmap.PosePriorCoordinateSystem.CARTESIAN,
        )
        for number, position in fixes.items()
    ]
    prior_options = pycolmap.PosePriorBundleAdjustmentOptions()
    prior_options.alignment_ransac.random_seed = 0
    settings = robust_adjustment(options)
    settings.refine_focal_length = not focals
    with working("Adjusting to GPS"):
        pycolmap.create_pose_prior_bundle_adjuster(settings, prior_options, all_images(model), priors, adjusted).solve()
    return adjusted


def _up(model: Any) -> Vectors:
    """The vertical by the photos and the points, which stand in for a splat."""
    cameras = []
    for image in map(model.image, model.reg_image_ids()):
        lens = image.camera
        intrinsics = lens.focal_length_x, lens.focal_length_y, lens.principal_point_x, lens.principal_point_y
        cameras.append(
            Camera(Similarity.from_matrix(image.cam_from_world().matrix()), *intrinsics, lens.width, lens.height)
        )
    points = np.array([point.xyz for point in model.points3D.values()], np.float32)
    zeros = np.zeros_like(points)
    rotations = np.tile(np.array([1, 0, 0, 0], np.float32), (len(points), 1))
    return up_of(Gaussians(points, zeros, rotations, zeros[:, 0], zeros[..., None]), cameras)
