"""Users' own masks: label images, or a black and white picture for each object."""

from __future__ import annotations

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from ns_instgs.finding.masks import Masked
from ns_splat.errors import InputError
from ns_splat.files.captures import pictures
from ns_splat.files.captures.lens import Lens, undistortion_map
from ns_splat.files.refusal import blaming
from ns_splat.scene.photo import Photo

MAX_OBJECTS = 1000  # in a photo
_SPECK = 12  # pixels
_SEPARATOR = re.compile(r"[-_. ]")

logger = logging.getLogger("ns_splat.instgs")


def mask_files(folder: Path, names: Sequence[str]) -> dict[str, list[Path]]:
    """The files of each photo that has any. The one layout that gives the most photos a mask serves for all."""
    if not folder.is_dir():
        raise InputError(f"--masks {folder}: no such folder")
    with blaming(folder):
        found = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in pictures.SUFFIXES)
        files = sorted(path for path in found if not any(part.startswith(".") for part in path.parts))
    if not files:
        raise InputError(f"--masks {folder}: it holds no pictures; save masks as PNG")
    photos = _by_ending(names)

    def matched(layout: Callable[[Path], list[Path]]) -> dict[str, list[Path]]:
        masks = defaultdict(list)
        for file in files:
            endings = (path.parts[start:] for path in layout(file) for start in range(len(path.parts)))
            if name := next(filter(None, map(photos.get, endings)), None):
                masks[name].append(folder / file)
        return dict(masks)

    masks = max(
        map(matched, (_name_first, _name_last, _name_as_folder)), key=lambda by: (len(by), sum(map(len, by.values())))
    )
    if not masks:
        example = f": {names[0]} would have {PurePosixPath(names[0]).stem}.png" if names else ""
        raise InputError(f"--masks {folder}: no file, such as {files[0]}, is named after a training photo{example}")
    logger.info("%d of the %d training photos have masks", len(masks), len(names))
    return masks


def _by_ending(names: Sequence[str]) -> dict[tuple[str, ...], str]:
    """Each photo by every ending of its path, with and without the suffix, that no other photo shares."""
    paths = [(path, name) for name in names for path in {PurePosixPath(name), PurePosixPath(name).with_suffix("")}]
    endings = [(path.parts[start:], name) for path, name in paths for start in range(len(path.parts))]
    counts = Counter(ending for ending, _ in endings)
    return {ending: name for ending, name in endings if counts[ending] == 1}


def _name_first(file: Path) -> list[Path]:
    """The photos that a file such as 0001.png, 0001.jpg.png, 0001_chair.png or chair/0001.png may belong to."""
    return [file.parent / file.name[: cut.start()] for cut in _SEPARATOR.finditer(file.name, 1)][::-1]


def _name_last(file: Path) -> list[Path]:
    """The photos that a file such as mask_0001.png may belong to."""
    return [file.parent / file.stem[cut.end() :] for cut in _SEPARATOR.finditer(file.stem[:-1])]


def _name_as_folder(file: Path) -> list[Path]:
    """The photo that a file such as 0001/chair.png belongs to."""
    return [file.parent]


def read_masks(photo: Photo, files: Sequence[Path], lens: Lens | None, device: torch.device) -> Masked:
    """A mask for every label, and for each of its separate patches too, as one label may stand for a whole class."""
    masks: list[NDArray[np.bool_]] = []
    for path in files:
        labels = _fitted(path, photo, lens)
        # Blurred outlines leave values that fill no area.
        flat = (labels[:-1, :-1] == labels[1:, :-1]) & (labels[:-1, :-1] == labels[:-1, 1:])
        values, counts = np.unique(labels[:-1, :-1][flat], return_counts=True)
        if flat.mean() < 0.5:
            raise InputError(f"{path}: it looks like a photo; a mask has one flat value for each object")
        for value in values[(values != 0) & (counts >= _SPECK)]:
            patches, _ = ndimage.label(labels == value)
            sizes = np.bincount(patches.ravel())[1:]
            large = 1 + np.flatnonzero(sizes >= max(_SPECK, 0.02 * sizes.max()))
            if len(masks) + len(large) > MAX_OBJECTS:
                raise InputError(f"{path}: the photo has more than the limit of {MAX_OBJECTS} objects")
            masks += [patches > 0] + [patches == patch for patch in large if len(large) > 1]
    stacked = np.array(masks, bool).reshape(-1, *photo.rgb.shape[:2])
    return Masked(photo, torch.from_numpy(stacked).to(device), [0] * len(masks))


def _fitted(path: Path, photo: Photo, lens: Lens | None) -> NDArray[np.int64]:
    """The file's labels at the photo's pixels."""
    labels = pictures.read_labels(path)
    height, width = photo.rgb.shape[:2]
    if abs(labels.shape[1] / labels.shape[0] * height / width - 1) > 0.03:
        raise InputError(f"{path}: at {labels.shape[1]}x{labels.shape[0]}, it has another shape than {photo.name}")
    rows, columns = np.indices((height, width))
    if lens and lens.distorts:
        columns, rows = undistortion_map(lens.resized(width, height)).transpose(2, 0, 1)
    down, across = (
        ((places + 0.5) * stored / side).astype(int).clip(0, stored - 1)
        for places, stored, side in zip((rows, columns), labels.shape, (height, width), strict=True)
    )
    return labels[down, across]
