"""The one reader for captures."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ns_splat.errors import InputError
from ns_splat.files.captures import colmap, layout, pictures, transforms
from ns_splat.files.captures.capture import Capture, Shot
from ns_splat.files.captures.listing import Entry
from ns_splat.files.captures.seeds import read_ply_points
from ns_splat.files.refusal import blaming
from ns_splat.progress import working
from ns_splat.scene.similarity import Similarity

logger = logging.getLogger(__name__)

_SHAPE_TOLERANCE = 0.01  # Beyond rounding to whole pixels, a resized photo's aspect ratio may differ by this much.


@working("Reading the capture")
def read_capture(path: Path) -> Capture:
    """Reads a `transforms.json`, or a folder that holds one or a COLMAP model. Decodes no pixels."""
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
    finder, root = layout.Finder(), file.parent
    # Intrinsics can be scaled to a smaller set of photos only if the file says what size they are for.
    sized = "w" in content or all("w" in frame for frame in content["frames"])
    choices = (
        [finder.photo(root, entry.name.replace("images/", f"{folder}/", 1)) for entry in entries]
        for folder in layout.PHOTO_FOLDERS[: None if sized else 1]
    )
    photos = next(filter(any, choices), [None] * len(entries))
    found, missing = _present(file, entries, photos)

    common = os.path.commonpath([os.path.normpath(photo.parent) for _, photo in found])
    shots = []
    for entry, photo in found:
        mask = finder.first(root, [entry.mask]) if entry.mask else None
        if entry.mask and not mask:
            raise InputError(f"{file}: the mask {entry.mask} does not exist")
        shots.append(_shot(Path(os.path.relpath(photo, common)).as_posix(), entry, photo, mask))

    points = cloud_path = None
    if cloud := content.get("ply_file_path"):
        if cloud_path := finder.first(root, [str(cloud)]):
            points = read_ply_points(cloud_path)
        else:
            logger.warning("%s lists the seed points %s, which do not exist", file, cloud)
    capture_from_original = Similarity()
    with suppress(KeyError, TypeError, ValueError):  # It is only a hint at the frames that splats may come in.
        capture_from_original = Similarity.from_matrix(content["applied_transform"])
    upright = content.get("orientation_override") == "none"
    return Capture(path, _in_name_order(file, shots), points, missing, capture_from_original, upright, cloud_path)


def _from_colmap(path: Path, models: list[Path]) -> Capture:
    model, entries = max(((model, colmap.read_entries(model)) for model in models), key=lambda pair: len(pair[1]))
    if not entries:
        raise InputError(f"{model}: no cameras: the model has no registered images")
    if len(models) > 1:
        logger.info("Taking the largest of %d COLMAP models: %s, with %d photos", len(models), model, len(entries))

    finder = layout.Finder()
    places = [(root, root / name) for root in layout.colmap_roots(model) for name in (*layout.PHOTO_FOLDERS, "")]
    photos: list[Path | None] = [None] * len(entries)
    masks = None
    for root, folder in places:
        if folder.is_dir() and any(photos := [finder.photo(folder, entry.name) for entry in entries]):
            masks = root / "masks" if (root / "masks").is_dir() else None
            break
    found, missing = _present(model, entries, photos)

    shots = []
    for entry, photo in found:
        name = entry.name.replace("\\", "/")
        mask = finder.first(masks, [f"{name}.png", f"{os.path.splitext(name)[0]}.png", name]) if masks else None
        shots.append(_shot(name, entry, photo, mask))
    if masks:
        masked = sum(shot.mask is not None for shot in shots)
        logger.info("%d of %d photos have a mask in %s; its black pixels are ignored", masked, len(shots), masks)
    return Capture(path, _in_name_order(model, shots), colmap.read_points(model), missing)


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


def _shot(name: str, entry: Entry, photo: Path, mask: Path | None) -> Shot:
    width, height = pictures.stored_size(photo)
    lens = entry.lens(width, height)
    _check_shape(photo, (width, height), "its camera", (lens.width, lens.height))
    if mask:
        _check_shape(mask, pictures.stored_size(mask), "its photo", (width, height))
    with blaming(photo):
        lens = lens.resized(width, height)
        return Shot(name, photo, lens.pinhole(entry.camera_from_world), lens, mask, entry.held_out)


def _check_shape(path: Path, size: tuple[int, int], other: str, expected: tuple[int, int]) -> None:
    """A picture may have been resized. If it was cropped or turned, nothing says how."""
    rounding = 1 / min(*size, *expected)
    if abs(size[0] * expected[1] / (size[1] * expected[0]) - 1) > _SHAPE_TOLERANCE + rounding:
        turned = (size[0] - size[1]) * (expected[0] - expected[1]) < 0
        cause = "turned (poses refer to the stored pixels, whatever the EXIF tag says)" if turned else "cropped"
        raise InputError(
            f"{path}: it is {size[0]}x{size[1]} but {other} is {expected[0]}x{expected[1]}, so it has been {cause}"
        )


def _in_name_order(source: Path, shots: list[Shot]) -> tuple[Shot, ...]:
    ((path, count),) = Counter(shot.path for shot in shots).most_common(1)
    if count > 1:
        raise InputError(f"{source}: it lists {path} {count} times")
    return tuple(sorted(shots, key=lambda shot: shot.name))
