"""Fills COLMAP's database with lenses, keypoints and verified matches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.files.captures import pictures
from ns_splat.files.captures.matching import match
from ns_splat.progress import track
from ns_splat.scene.blocks import in_threads
from ns_splat.sfm.georeference import local_positions
from ns_splat.sfm.options import SfmOptions
from ns_splat.sfm.pairs import Pair, choose_pairs
from ns_splat.sfm.photos import PlainPhoto, lens_groups
from ns_splat.vision.keypoints import Keypoints, keypoints

_USUAL_FOCAL = 1.2  # COLMAP's guess, as a share of the longer side.
_RANSAC_TRIALS = 1000  # Enough where half of the matches are right. Only pairs that do not overlap use them all.


def match_photos(database: Path, capture: Path, photos: Sequence[PlainPhoto], options: SfmOptions) -> None:
    """Photo number `i`, from 0, gets the image id `i + 1`."""
    import pycolmap

    with pictures.without_size_warnings():
        detected = in_threads(lambda photo: _detect(capture, photo, options), photos)
        features = list(track(detected, "Finding keypoints", len(photos)))
    cameras = _cameras(photos)
    pairs = choose_pairs([each.descriptors for each in features], local_positions(photos)[0], options)

    def verified(pair: Pair) -> tuple[np.ndarray, Any]:
        first, second = (replace(features[at], descriptors=features[at].descriptors.astype(np.float32)) for at in pair)
        matches = match(first, second).astype(np.uint32)
        settings = pycolmap.TwoViewGeometryOptions()
        settings.ransac.random_seed = options.seed
        settings.ransac.max_num_trials = _RANSAC_TRIALS
        sides = cameras[pair[0]], first.pixels, cameras[pair[1]], second.pixels
        return matches, pycolmap.estimate_two_view_geometry(*sides, matches, settings)

    with pycolmap.Database.open(database) as store, pycolmap.DatabaseTransaction(store):
        for number, (photo, camera, found) in enumerate(zip(photos, cameras, features, strict=True), 1):
            _write_image(store, number, photo.name, camera)
            store.write_keypoints(number, found.pixels.astype(np.float32))
        results = track(in_threads(verified, pairs), "Matching photos", len(pairs))
        for (matches, geometry), (first, second) in zip(results, pairs, strict=True):
            store.write_matches(first + 1, second + 1, matches)
            store.write_two_view_geometry(first + 1, second + 1, geometry)


def _detect(capture: Path, photo: PlainPhoto, options: SfmOptions) -> Keypoints:
    """In the pixels of the whole photo, outside what is masked or transparent."""
    size = np.array([photo.width, photo.height])
    small = np.ceil(size * min(1.0, options.max_side / size.max())).astype(int)
    colours = pictures.read_colours(capture / "images" / photo.name, *small.tolist())
    usable = colours[..., 3] > 127 if colours.shape[2] == 4 else np.ones(colours.shape[:2], bool)
    if (mask := capture / "masks" / f"{photo.name}.png").exists():
        usable &= pictures.read_mask(mask, *small.tolist()) == 255
    found = keypoints(np.ascontiguousarray(colours[..., :3]), options.keypoints, usable)
    return replace(found, pixels=found.pixels * size / small, descriptors=found.descriptors.astype(np.float16))


def _cameras(photos: Sequence[PlainPhoto]) -> list[Any]:
    """Each photo's lens. One that several photos share can bear a second coefficient of distortion."""
    import pycolmap

    groups = lens_groups(photos)
    sizes = Counter(groups)
    cameras = []
    for photo, group in zip(photos, groups, strict=True):
        model = "RADIAL" if sizes[group] >= 10 else "SIMPLE_RADIAL"
        focal = photo.focal or _USUAL_FOCAL * max(photo.width, photo.height)
        camera = pycolmap.Camera.create_from_model_name(group + 1, model, focal, photo.width, photo.height)
        camera.has_prior_focal_length = photo.focal is not None
        cameras.append(camera)
    return cameras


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
