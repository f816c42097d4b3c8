"""The stage as a whole: stage the photos, match and map them, choose the frame, and write a COLMAP capture."""

from __future__ import annotations

import json
import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.cache import Arrays, cached
from ns_splat.files.captures.layout import colmap_models, transforms_file
from ns_splat.sfm.frame import in_frame
from ns_splat.sfm.mapping import MIN_PHOTOS, parallax, reconstruct
from ns_splat.sfm.matching import match_photos
from ns_splat.sfm.models import quiet_pycolmap
from ns_splat.sfm.options import SfmOptions, VideoOptions
from ns_splat.sfm.photos import PlainPhoto, copy_photos, find_photos
from ns_splat.sfm.summary import SUMMARY, listed
from ns_splat.sfm.video import VIDEO_SUFFIXES, extract_frames
from ns_splat.vision.loading import fingerprint

logger = logging.getLogger(__name__)

_ADVICE = (
    "Walk around the subject rather than turning on the spot, keep it sharp, and let each picture share about two "
    "thirds of its view with the one before"
)


class NotPosed(InputError):
    """The photos are readable, but do not show a scene from enough places."""

    def __init__(self, source: Path, cause: str) -> None:
        self.reason = f"{cause}. {_ADVICE}"
        super().__init__(f"{source}: {self.reason}")


def is_unposed(path: Path) -> bool:
    """Whether it is a video or a folder of plain photos. A folder with neither cameras nor photos is refused."""
    if not path.is_dir():
        return path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES
    return not (transforms_file(path) or colmap_models(path)) and bool(find_photos(path))


def pose(source: Path, capture: Path, seed: int = 0) -> list[Path]:
    """Writes `images/` and a model under `sparse/` for each piece, and returns the models' folders, largest first.

    An earlier capture that this function wrote there is replaced. Raises `NotPosed` if the photos give no model.
    """
    options = SfmOptions(seed=seed)
    capture.parent.mkdir(parents=True, exist_ok=True)
    with quiet_pycolmap(), replacing(capture) as folder:
        photos = copy_photos(source, folder) if source.is_dir() else extract_frames(source, folder, VideoOptions())
        if len(photos) < MIN_PHOTOS:
            raise NotPosed(source, f"it has only {len(photos)} different views, and it takes {MIN_PHOTOS}")
        content = [fingerprint(str(file)) for file in sorted(folder.rglob("*")) if file.is_file()]
        files = cached("sfm", [photos, content], lambda: _solve(source, folder, photos, options), options)
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            data.tofile(folder / name)
        if (capture / SUMMARY).exists():
            shutil.rmtree(capture)
    if left_out := json.loads((capture / SUMMARY).read_text())["left_out"]:
        logger.warning(f"{source}: left out, for matching too few other photos: {listed(left_out)}")
    return colmap_models(capture)


def _solve(source: Path, capture: Path, photos: Sequence[PlainPhoto], options: SfmOptions) -> Arrays:
    """The bytes of the capture's models and summary, by their paths in it."""
    matches = match_photos(capture, photos, options)
    models = _usable(source, reconstruct(matches, capture / "images", options), len(photos), options)
    framed = [in_frame(model, photos, options) for model in models]
    pieces = [sorted(model.image(image).name for image in model.reg_image_ids()) for model in models]
    left_out = sorted({photo.name for photo in photos}.difference(*pieces))
    with tempfile.TemporaryDirectory() as scratch:
        summary = {"photos": len(photos), "pieces": pieces, "left_out": left_out, **framed[0][1]}
        Path(scratch, SUMMARY).write_text(json.dumps(summary, indent=1))
        for number, (model, _) in enumerate(framed):
            Path(scratch, "sparse", str(number)).mkdir(parents=True)
            model.write(Path(scratch, "sparse", str(number)))
        written = filter(Path.is_file, Path(scratch).rglob("*"))
        return {file.relative_to(scratch).as_posix(): np.fromfile(file, np.uint8) for file in written}


def _usable(source: Path, models: list[Any], count: int, options: SfmOptions) -> list[Any]:
    """The models that have depth and a photo of their own."""
    kept = []
    posed: set[int] = set()
    for model in models:
        own = set(model.reg_image_ids())
        if len(own) >= MIN_PHOTOS and not own <= posed and parallax(model) >= options.min_parallax:
            kept.append(model)
            posed |= own
    if not posed or len(posed) < options.min_posed * count:
        found = f"only {len(posed)}" if posed else "none"
        raise NotPosed(
            source, f"{found} of its {count} views could be posed: they are from one spot, or overlap too little"
        )
    return kept
