"""Cameras for a folder of plain photos, by COLMAP's incremental mapper."""

from __future__ import annotations

import itertools
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ns_ground.linking import link
from ns_splat.errors import InputError
from ns_splat.files.cache import Arrays, cached
from ns_splat.files.captures import pictures
from ns_splat.files.captures.layout import PHOTO_FOLDERS, colmap_models, transforms_file
from ns_splat.progress import track
from ns_splat.vision.features import Dino
from ns_splat.vision.loading import fingerprint

logger = logging.getLogger("ns_splat.ground")

MAX_PHOTOS = 2000
_PARTNERS = 20  # Each photo is matched with this many that look most like it.
_SIDE, _FEATURES = 1280, 4096
_BATCH = 8


def photos_in(folder: Path) -> tuple[Path, list[Path]]:
    """The folder that holds the photos, and the photos in it at any depth. Refuses what cannot be reconstructed."""
    if inner := [path for path in sorted(folder.glob("*/")) if transforms_file(path) or colmap_models(path)]:
        raise InputError(f"{folder}: it holds captures; name each of them, such as {inner[0]}")
    root = next((folder / name for name in PHOTO_FOLDERS if (folder / name).is_dir()), folder)
    files = (path for path in root.rglob("*") if path.suffix.lower() in pictures.SUFFIXES and path.is_file())
    shown = (path for path in files if not any(part.startswith(".") for part in path.relative_to(root).parts))
    runs = {page.parent for name in ("config.yml", "report.json") for page in root.glob(f"*/**/{name}")}
    shown = (path for path in shown if runs.isdisjoint(path.parents))  # They hold renders, and copies of the photos.
    photos = sorted(itertools.islice(shown, MAX_PHOTOS + 1))
    if not photos:
        raise InputError(
            f"{folder}: it holds no COLMAP model, transforms.json or photos ({', '.join(pictures.SUFFIXES)})"
        )
    if len(photos) > MAX_PHOTOS:
        raise InputError(
            f"{folder}: it holds more than the {MAX_PHOTOS:,} photos that are reconstructed; run COLMAP first"
        )
    with pictures.without_size_warnings():
        for photo in photos:
            pictures.stored_size(photo)
    return root, photos


def reconstruct(folder: Path, workspace: Path, dino: Dino, seed: int = 0) -> list[Path]:
    """The models that the photos fall into, largest first, in `workspace`, where `images` links to the photos."""
    root, photos = photos_in(folder)
    staged = {f"{index:04d}{photo.suffix.lower()}": photo for index, photo in enumerate(photos)}
    inputs = [[(name, fingerprint(str(photo))) for name, photo in staged.items()], seed, fingerprint(dino.name)]
    files = cached("reconstruction-1", inputs, lambda: _mapped(folder, staged, dino, seed))
    with tempfile.TemporaryDirectory() as scratch, _quiet() as pycolmap:
        for name, content in files.items():
            Path(scratch, name).parent.mkdir(exist_ok=True)
            content.tofile(Path(scratch, name))
        models = [pycolmap.Reconstruction(model) for model in sorted(Path(scratch).iterdir())]

    shutil.rmtree(workspace, ignore_errors=True)
    folders, left = list[Path](), set(photos)
    for model in sorted(models, key=lambda model: -model.num_reg_images()):
        own = {staged[model.image(image).name] for image in model.reg_image_ids()}
        if not own & left:
            continue
        for image in model.images.values():
            image.name = staged[image.name].relative_to(root).as_posix()
        left -= own
        folders.append(workspace / "sparse" / str(len(folders)))
        folders[-1].mkdir(parents=True)
        model.write(folders[-1])
    if folders:
        link(workspace / "images", root, {photo.relative_to(root): photo for photo in photos})
    if folders and left:
        names = sorted(photo.relative_to(root).as_posix() for photo in left)
        logger.warning(f"{len(left)} photos of {folder} match too few others, and are left out: {', '.join(names)}")
    return folders


def _mapped(folder: Path, staged: dict[str, Path], dino: Dino, seed: int) -> Arrays:
    """The bytes of COLMAP's models, by `model/file`. It gets `staged` names, as its lists cannot hold all."""
    photos = list(staged.values())
    logger.info(f"Reconstructing the {len(photos)} photos of {folder}.")
    with tempfile.TemporaryDirectory() as scratch, _quiet() as pycolmap:
        links, database, listing = (Path(scratch) / name for name in ("images", "database.db", "pairs.txt"))
        links.mkdir()
        for name, photo in staged.items():
            link(links / name, photo, {Path(): photo})
        names, threads = list(staged), torch.get_num_threads()
        extraction = pycolmap.FeatureExtractionOptions(max_image_size=_SIDE, num_threads=min(threads, _BATCH))
        extraction.sift.max_num_features = _FEATURES
        for first in track(range(0, len(names), _BATCH), "Finding keypoints"):
            pycolmap.extract_features(database, links, names[first : first + _BATCH], extraction_options=extraction)
        pairs, matching = _pairs(photos, dino), pycolmap.FeatureMatchingOptions(num_threads=threads)
        verification = pycolmap.TwoViewGeometryOptions()
        verification.ransac.random_seed = seed
        for first in track(range(0, len(pairs), _BATCH**2), "Matching photos"):
            listing.write_text("".join(f"{names[a]} {names[b]}\n" for a, b in pairs[first : first + _BATCH**2]))
            listed = pycolmap.ImportedPairingOptions(match_list_path=listing)
            pycolmap.match_image_pairs(database, matching, listed, verification)
        options = pycolmap.IncrementalPipelineOptions(min_model_size=3, num_threads=threads, random_seed=seed)
        added, output = iter(track(itertools.count(), "Reconstructing", len(photos))), Path(scratch) / "sparse"
        if pairs:
            pycolmap.incremental_mapping(database, links, output, options, "", None, lambda: next(added))
        del added
        return {file.relative_to(output).as_posix(): np.fromfile(file, np.uint8) for file in output.glob("*/*.bin")}


def _pairs(photos: list[Path], dino: Dino) -> list[tuple[int, int]]:
    if len(photos) <= 2 * _PARTNERS:
        return list(itertools.combinations(range(len(photos)), 2))
    with pictures.without_size_warnings():
        small = (pictures.read_colours(photo, 140, 140)[..., :3] for photo in track(photos, "Comparing photos"))
        looks = torch.stack([dino.patches(torch.tensor(rgb) / 255, 100).mean(dim=(0, 1)) for rgb in small])
    nearest = torch.cdist(looks, looks).topk(_PARTNERS + 1, largest=False).indices.tolist()
    return sorted(
        {(min(a, b), max(a, b)) for a, others in enumerate(nearest) for b in [*others, max(0, a - 1)] if a != b}
    )


@contextmanager
def _quiet() -> Iterator[Any]:
    import pycolmap

    level, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, int(pycolmap.logging.FATAL)
    try:
        yield pycolmap
    finally:
        pycolmap.logging.minloglevel = level
