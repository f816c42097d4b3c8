"""The one reader for captures."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ns_splat.errors import InputError
from ns_splat.files.captures import colmap, layout, pictures, transforms
from ns_splat.files.captures.capture import Capture, Shot
from ns_splat.files.captures.listing import Entry
from ns_splat.files.captures.masks import MaskFinder
from ns_splat.files.captures.response import read_responses
from ns_splat.files.captures.seeds import read_ply_points
from ns_splat.files.refusal import blaming
from ns_splat.progress import working
from ns_splat.scene.similarity import Similarity

logger = logging.getLogger(__name__)

_SHAPE_TOLERANCE = 0.01  # Beyond rounding to whole pixels, a resized photo's aspect ratio may differ by this much.
_MAX_LEFT_OUT = 0.25  # A fault that a larger share of the photos has is the capture's, and not theirs.
_POINT_FILES = ("points3d.ply", "sparse_pc.ply")  # Where the original 3DGS and nerfstudio keep seed points.

Found = tuple[str, Entry, Path]
"""A photo's name in the capture, its entry and its file."""


@working("Reading the capture")
def read_capture(path: Path) -> Capture:
    """Reads a `transforms.json`, or a folder that holds one or a COLMAP model. Decodes no sound photo's pixels."""
    with blaming(path), pictures.without_size_warnings():
        path = path.resolve()
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if file := layout.transforms_file(path):
            return _from_transforms(path, file)
        if models := layout.colmap_models(path):
            return _from_colmap(path, models)
    raise InputError(f"{path}: no cameras: expected a folder with transforms.json or a COLMAP model")


def _from_transforms(path: Path, file: Path) -> Capture:
    content = transforms.read_json(file)
    entries = transforms.read_entries(file, content)
    test_entries = transforms.read_test_entries(file, entries)
    finder = layout.Finder()
    root = file.parent
    # Intrinsics can be scaled to a smaller set of photos only if the file says what size they are for.
    sized = "w" in content or all(isinstance(frame, dict) and "w" in frame for frame in content["frames"])
    listed = transforms.split_between(entries, test_entries)
    choices = (
        [finder.photo(root, entry.name.replace("images/", f"{folder}/", 1)) for entry in listed]
        for folder in layout.PHOTO_FOLDERS[: None if sized else 1]
    )
    photos = next(filter(any, choices), [None] * len(listed))
    present, missing = _present(file, listed, photos)

    # The photos of a second file do not change the names of those in the first.
    folders = [os.path.normpath(photo.parent) for photo in photos[: len(entries)] if photo]
    common = os.path.commonpath(folders or [str(root)])
    found = [(_name(photo, common, root), entry, photo) for entry, photo in present]
    shots = _shots(file, found, MaskFinder(finder, root, plain_names=False))

    points_file = _points_file(file, content, finder)
    points = read_ply_points(points_file) if points_file else None
    capture_from_original = Similarity()
    with suppress(KeyError, TypeError, ValueError):  # It is only a hint at the frames that splats may come in.
        capture_from_original = Similarity.from_matrix(content["applied_transform"])
    upright = content.get("orientation_override") == "none"
    return Capture(path, shots, points, missing, capture_from_original, upright, points_file)


def _name(photo: Path, common: str, root: Path) -> str:
    base = common if Path(os.path.normpath(photo)).is_relative_to(common) else root
    return Path(os.path.relpath(photo, base)).as_posix()


def _points_file(file: Path, content: dict[str, Any], finder: layout.Finder) -> Path | None:
    stated = content.get("ply_file_path")
    found = finder.first(file.parent, [str(stated)] if stated else _POINT_FILES)
    if stated and not found:
        logger.warning("%s lists the seed points %s, which do not exist", file, stated)
    return found


def _from_colmap(path: Path, models: list[Path]) -> Capture:
    model, entries = max(((model, colmap.read_entries(model)) for model in models), key=lambda pair: len(pair[1]))
    if not entries:
        raise InputError(f"{model}: no cameras: the model has no registered images")
    if len(models) > 1:
        logger.info("Taking the largest of %d COLMAP models: %s, with %d photos", len(models), model, len(entries))

    finder = layout.Finder()
    root, photos = _colmap_photos(model, entries, finder)
    present, missing = _present(model, entries, photos)
    found = [(entry.name.replace("\\", "/"), entry, photo) for entry, photo in present]
    shots = _shots(model, found, MaskFinder(finder, root, plain_names=True))
    responses = read_responses(model)
    shots = tuple(replace(shot, response=responses.get(shot.name)) for shot in shots)
    return Capture(path, shots, colmap.read_points(model), missing)


def _colmap_photos(model: Path, entries: list[Entry], finder: layout.Finder) -> tuple[Path, Sequence[Path | None]]:
    """The capture's folder, and each entry's photo, from the first of the usual places that holds any."""
    for root in layout.colmap_roots(model):
        for folder in (root / name for name in (*layout.PHOTO_FOLDERS, "")):
            if folder.is_dir() and any(photos := [finder.photo(folder, entry.name) for entry in entries]):
                return root, photos
    return model, [None] * len(entries)


def _present(
    source: Path, entries: list[Entry], photos: Sequence[Path | None]
) -> tuple[list[tuple[Entry, Path]], tuple[Similarity, ...]]:
    """The entries that have a photo, and the poses of the others."""
    found = [(entry, photo) for entry, photo in zip(entries, photos, strict=True) if photo]
    lost = [entry for entry, photo in zip(entries, photos, strict=True) if not photo]
    if not found:
        raise InputError(f"{source}: none of its {len(lost)} photos was found, such as {lost[0].name!r}")
    if lost:
        logger.warning(
            "%d of the %d photos in %s are missing, such as %s", len(lost), len(entries), source, lost[0].name
        )
    return found, tuple(entry.camera_from_world for entry in lost)


def _shots(source: Path, found: list[Found], masks: MaskFinder) -> tuple[Shot, ...]:
    """The shots in name order. A few with a bad camera, photo or mask are left out, each with a line."""
    listings = Counter(photo for _, _, photo in found)
    shots = []
    faults: dict[str, InputError] = {}
    for name, entry, photo in found:
        try:
            if listings[photo] > 1:
                raise InputError(f"{source}: it lists {photo} {listings[photo]} times")
            shots.append(_shot(name, entry, photo, _mask(source, name, entry, photo, masks)))
        except InputError as error:
            faults[name] = error
    if not shots or len(faults) > max(1, _MAX_LEFT_OUT * len(found)):
        raise next(iter(faults.values()))
    for name, fault in faults.items():
        logger.warning("%s is left out: %s", name, fault)

    masked = sum(shot.mask is not None for shot in shots)
    if masked and not any(entry.mask for _, entry, _ in found):
        logger.info("%d of %d photos in %s have a mask, which is honoured", masked, len(shots), masks.root)
    if masks.folder and not masked:
        advice = "none bears a photo's name" if masks.plain_names else "give each frame its mask_path to use them"
        logger.info("The files in %s are not used as masks: %s", masks.folder, advice)
    return tuple(sorted(shots, key=lambda shot: shot.name))


def _mask(source: Path, name: str, entry: Entry, photo: Path, masks: MaskFinder) -> Path | None:
    if not entry.mask:
        return masks.mask_of(name, photo)
    if mask := masks.finder.first(masks.root, [entry.mask]):
        return mask
    raise InputError(f"{source}: the mask {entry.mask} does not exist")


def _shot(name: str, entry: Entry, photo: Path, mask: Path | None) -> Shot:
    width, height = pictures.stored_size(photo)
    lens = entry.lens(width, height)
    _check_shape(photo, (width, height), "its camera", (lens.width, lens.height))
    if mask:
        _check_shape(mask, pictures.stored_size(mask), "its photo", (width, height))
    with blaming(photo):
        lens = lens.resized(width, height)
        return Shot(name, photo, lens.pinhole(entry.camera_from_world), lens, mask, entry.held_out, entry.unused)


def _check_shape(path: Path, size: tuple[int, int], other: str, expected: tuple[int, int]) -> None:
    """A picture may have been resized. If it was cropped or turned, nothing says how."""
    rounding = 1 / min(*size, *expected)
    if abs(size[0] * expected[1] / (size[1] * expected[0]) - 1) > _SHAPE_TOLERANCE + rounding:
        turned = (size[0] - size[1]) * (expected[0] - expected[1]) < 0
        cause = "turned (poses refer to the stored pixels, whatever the EXIF tag says)" if turned else "cropped"
        raise InputError(
            f"{path}: it is {size[0]}x{size[1]} but {other} is {expected[0]}x{expected[1]}, so it has been {cause}"
        )
