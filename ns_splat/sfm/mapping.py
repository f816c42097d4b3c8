"""From matches to COLMAP models."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.progress import track, working
from ns_splat.sfm.adjusting import polish, relocalise, reprojection_error
from ns_splat.sfm.matching import Matches
from ns_splat.sfm.options import SfmOptions
from ns_splat.sfm.photos import lens_groups
from ns_splat.sfm.verification import verify

MIN_PHOTOS = 3
"""Two photos fit almost any lens."""
_USUAL_FOCAL = 1.2  # COLMAP's guess, as a share of the longer side.


def reconstruct(matches: Matches, images: Path, options: SfmOptions) -> list[Any]:
    """The `pycolmap.Reconstruction`s that the photos fall into, largest first. An image's id is its index plus one."""
    cameras = _cameras(matches, images, options)
    known = np.mean([camera.has_prior_focal_length for camera in cameras])
    models = _map(matches, cameras, images, options, len(cameras) > options.max_incremental and known > 0.5)
    stated = all(photo.focal for photo in matches.photos)
    return [_polished(model, stated, options) if model.num_reg_images() >= MIN_PHOTOS else model for model in models]


def _polished(model: Any, stated: bool, options: SfmOptions) -> Any:
    """Focal lengths that EXIF has `stated` change only if that fits clearly better. Flat ground fits almost any."""
    polish(model, options, refine_focal=not stated)
    if not stated:
        return model
    free = copy.deepcopy(model)
    polish(free, options)
    return free if (1 + options.max_strain) * reprojection_error(free) < reprojection_error(model) else model


def _cameras(matches: Matches, images: Path, options: SfmOptions) -> list[Any]:
    """Each photo's `pycolmap.Camera`. The focal length is from EXIF, or else measured if many photos share it."""
    import pycolmap

    groups = np.array(lens_groups(matches.photos))
    lenses = {}
    for group in np.unique(groups).tolist():
        photo = matches.photos[int(np.argmax(groups == group))]
        focal = photo.focal or _USUAL_FOCAL * max(photo.width, photo.height)
        model = "RADIAL" if (groups == group).sum() >= options.calibration_photos else "SIMPLE_RADIAL"
        lenses[group] = pycolmap.Camera.create_from_model_name(group + 1, model, focal, photo.width, photo.height)
        lenses[group].has_prior_focal_length = photo.focal is not None
    cameras = [lenses[group] for group in groups]
    for group, lens in lenses.items():
        own = np.flatnonzero(groups == group)
        if lens.has_prior_focal_length or len(own) < 2 * options.calibration_photos:
            continue
        # Not from fundamental matrices, which say nothing where most of a picture is one wall.
        focals = []
        for stretch in track(np.array_split(own, min(3, len(own) // options.calibration_photos)), "Measuring the lens"):
            few = matches.among(stretch[: options.calibration_photos].tolist(), options.calibration_keypoints)
            models = _map(few, cameras, images, options, False)
            focals += [model.camera(lens.camera_id).focal_length for model in models[:1]]
        if focals:
            lens.focal_length = float(np.median(focals))
            lens.has_prior_focal_length = True
    return cameras


def _map(matches: Matches, cameras: Sequence[Any], images: Path, options: SfmOptions, at_once: bool) -> list[Any]:
    """By the global mapper if `at_once`, and otherwise by the incremental one."""
    import pycolmap
    import torch

    common = {"min_model_size": MIN_PHOTOS, "num_threads": torch.get_num_threads(), "random_seed": options.seed}
    geometries = verify(matches, cameras, options)
    if not geometries:
        return []
    with tempfile.TemporaryDirectory() as scratch, working("Mapping"):
        database = Path(scratch, "database.db")
        with pycolmap.Database.open(database) as store, pycolmap.DatabaseTransaction(store):
            for index in sorted({index for pair in geometries for index in pair}):
                _write_image(store, index + 1, matches.photos[index].name, cameras[index])
                store.write_keypoints(index + 1, matches.pixels[index].astype(np.float32))
            for (first, second), geometry in geometries.items():
                store.write_two_view_geometry(first + 1, second + 1, geometry)
        if at_once:
            pipeline = pycolmap.GlobalPipelineOptions(**common)
            pipeline.mapper.track_required_tracks_per_view = options.tracks
            pipeline.mapper.bundle_adjustment.ceres.solver_options.function_tolerance = options.tolerance
            models = pycolmap.global_mapping(database, images, scratch, pipeline)
        else:
            settings = pycolmap.IncrementalPipelineOptions(**common)
            settings.ba_local_function_tolerance = options.tolerance
            settings.ba_global_function_tolerance = options.tolerance
            settings.triangulation.ignore_two_view_tracks = False  # With few photos, no third one sees the scene's rim.
            # The first few photos of a flat scene would let a focal length run off, and the later ones keep it there.
            settings.ba_refine_focal_length = not all(photo.focal for photo in matches.photos)
            models = pycolmap.incremental_mapping(database, images, scratch, settings)
    for model in models.values():
        if at_once:
            relocalise(model, geometries, options)
        for image in map(model.image, model.reg_image_ids()):
            if image.num_points3D < options.min_points:
                model.deregister_frame(image.frame_id)
    return sorted(models.values(), key=lambda model: -model.num_reg_images())


def _write_image(store: Any, number: int, name: str, camera: Any) -> None:
    """COLMAP wants each lens in a rig, and each image in a frame of that rig."""
    import pycolmap

    if not store.exists_camera(camera.camera_id):
        store.write_camera(camera, use_camera_id=True)
        rig = pycolmap.Rig(rig_id=camera.camera_id)
        rig.add_ref_sensor(camera.sensor_id)
        store.write_rig(rig, use_rig_id=True)
    image = pycolmap.Image(name=name, camera_id=camera.camera_id, image_id=number)
    store.write_image(image, use_image_id=True)
    frame = pycolmap.Frame(frame_id=number, rig_id=camera.camera_id)
    frame.add_data_id(image.data_id)
    store.write_frame(frame, use_frame_id=True)


def parallax(model: Any) -> float:
    """At the model's median point, the widest angle in degrees between the first ray that sees it and another."""
    centres = {number: model.image(number).projection_center() for number in model.reg_image_ids()}
    angles = []
    for point in list(model.points3D.values())[:: 1 + model.num_points3D() // 1000]:
        rays = np.array([centres[element.image_id] for element in point.track.elements]) - point.xyz
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        angles.append(np.degrees(np.arccos((rays @ rays[0]).min().clip(-1, 1))))
    return float(np.median(angles)) if angles else 0.0
