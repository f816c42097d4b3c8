"""What follows a mapper: photos that it misplaced are posed again, and all are bundle-adjusted once more."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ns_splat.progress import working
from ns_splat.sfm.options import SfmOptions
from ns_splat.sfm.pairs import Pair


def relocalise(model: Any, geometries: Mapping[Pair, Any], options: SfmOptions) -> None:
    """Poses again each photo that observes few of the points that its verified matches lead to.

    The global mapper can leave a photo in a wrong place, and then drops the observations that contradict it.
    """
    import pycolmap

    points = {
        number: np.array([point.point3D_id if point.has_point3D() else 0 for point in model.image(number).points2D])
        for number in model.reg_image_ids()
    }
    links = defaultdict(list)
    for (first, second), geometry in geometries.items():
        if first + 1 in points and second + 1 in points:
            left, right = geometry.inlier_matches.astype(int).T
            links[first + 1].append(np.column_stack([left, points[second + 1][right]]))
            links[second + 1].append(np.column_stack([right, points[first + 1][left]]))
    settings = pycolmap.AbsolutePoseEstimationOptions()
    settings.ransac.max_error = options.max_error
    settings.ransac.random_seed = options.seed
    for number, own in links.items():
        image = model.image(number)
        rows = np.concatenate(own)
        rows = rows[rows[:, 1] > 0]
        rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
        if image.num_points3D >= options.min_observed * len(rows):
            continue
        rows = rows[[model.exists_point3D(point) for point in rows[:, 1]]]
        pixels = np.array([image.points2D[index].xy for index in rows[:, 0]]).reshape(-1, 2)
        places = np.array([model.point3D(point).xyz for point in rows[:, 1]]).reshape(-1, 3)
        found = pycolmap.estimate_and_refine_absolute_pose(pixels, places, image.camera, settings)
        if found and found["num_inliers"] > image.num_points3D:
            for index in image.get_observation_point2D_idxs():
                if image.points2D[index].has_point3D():
                    model.delete_observation(number, index)
            image.frame.rig_from_world = found["cam_from_world"]
            for index, point in rows[found["inlier_mask"]].tolist():
                if model.exists_point3D(point):  # One that only two photos saw has gone with its observation.
                    model.add_observation(point, pycolmap.TrackElement(number, index))


@working("Adjusting the cameras")
def polish(model: Any, options: SfmOptions, refine_focal: bool = True) -> None:
    """Adjusts the model robustly, and further than a mapper does."""
    import pycolmap

    # `pycolmap.bundle_adjustment` does the same, but switches COLMAP's log back on.
    pycolmap.ObservationManager(model).filter_observations_with_negative_depth()
    config = all_images(model)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    settings = robust_adjustment(options)
    settings.refine_focal_length = refine_focal
    pycolmap.create_default_bundle_adjuster(settings, config, model).solve()
    model.update_point_3d_errors()


def all_images(model: Any) -> Any:
    """The `pycolmap.BundleAdjustmentConfig` that adjusts every posed image."""
    import pycolmap

    config = pycolmap.BundleAdjustmentConfig()
    for number in model.reg_image_ids():
        config.add_image(number)
    return config


def robust_adjustment(options: SfmOptions) -> Any:
    """The `pycolmap.BundleAdjustmentOptions` of the adjustments that follow a mapper."""
    import pycolmap
    import torch

    settings = pycolmap.BundleAdjustmentOptions(print_summary=False)
    settings.ceres.loss_function_type = pycolmap.LossFunctionType.SOFT_L1
    settings.ceres.loss_function_scale = options.noise
    settings.ceres.solver_options.function_tolerance = options.tolerance / 10
    settings.ceres.solver_options.num_threads = torch.get_num_threads()
    return settings


def reprojection_error(model: Any) -> float:
    """The mean, in pixels."""
    model.update_point_3d_errors()
    return model.compute_mean_reprojection_error()
