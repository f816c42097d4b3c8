"""A posed capture as a COLMAP capture of its own, for a run that has changed its cameras."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from PIL import Image

from ns_splat.files.atomic import replacing
from ns_splat.files.captures import Capture, pictures
from ns_splat.files.captures.masks import is_inverted
from ns_splat.files.captures.response import write_responses
from ns_splat.files.captures.tracks import NO_POINTS, Tracks
from ns_splat.progress import track
from ns_splat.sfm.models import model_of


def copy_capture(capture: Capture, folder: Path) -> None:
    """Writes `images/`, `masks/` and `sparse/0`, with the capture's points and any split that it states."""
    shots = list(capture.shots)
    if any(Path(shot.name).is_absolute() or ".." in Path(shot.name).parts for shot in shots):
        # The copies must not lie outside the folder.
        shots = [replace(shot, name=f"{index:06}{shot.path.suffix}") for index, shot in enumerate(shots)]
    points = capture.points or NO_POINTS
    with replacing(folder) as temporary:
        model = temporary / "sparse" / "0"
        model.mkdir(parents=True)
        model_of(shots, Tracks(points, {})).write(model)
        write_responses(model, [shot.name for shot in shots], [shot.response for shot in shots])
        if any(shot.held_out is not None for shot in shots):
            (model / "test.txt").write_text("".join(f"{shot.name}\n" for shot in shots if shot.held_out), "utf8")
        for shot in track(shots, "Copying the photos"):
            shutil.copyfile(shot.path, _new_file(temporary / "images" / shot.name))
            if shot.mask:
                mask = pictures.read_mask(shot.mask, *pictures.stored_size(shot.mask), is_inverted(shot.mask))
                Image.fromarray(mask).save(_new_file(temporary / "masks" / f"{shot.name}.png"))


def _new_file(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
