"""Plain photos that belong to no model, each as a capture of its own."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from ns_splat.files.atomic import replacing
from ns_splat.files.captures import pictures
from ns_splat.files.captures.lens import Lens
from ns_splat.sfm.photos import copy_photos

_USUAL_FOCAL = 1.0  # as a share of the longer side. The search measures it, where EXIF does not give it.
_NO_DISTORTION = 1e-9  # With exactly 0 the lens would count as a pinhole, which has no distortion to adjust.


def is_photo(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in pictures.SUFFIXES


def is_guess(lens: Lens) -> bool:
    """Whether it is the lens that a photo without EXIF gets."""
    return lens.fx == _USUAL_FOCAL * max(lens.width, lens.height) and lens.coefficients == (_NO_DISTORTION,)


def write_single_photos(source: Path, capture: Path, names: Collection[str] | None = None) -> list[Path]:
    """Writes a COLMAP model for a photo, or for each of a folder's, and returns the models' folders.

    `names` chooses among a folder's photos. Each stands at the origin of its own frame.
    """
    import pycolmap

    capture.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, replacing(capture) as folder:
        if source.is_file():
            source = Path(shutil.copy(source, scratch)).parent
        photos = copy_photos(source, folder)
        chosen = [photo for photo in photos if names is None or photo.name in names]
        for photo in set(photos) - set(chosen):
            (folder / "images" / photo.name).unlink()
        for number, photo in enumerate(chosen):
            focal = photo.focal or _USUAL_FOCAL * max(photo.width, photo.height)
            model = pycolmap.Reconstruction()
            lens = pycolmap.Camera.create_from_model_name(1, "SIMPLE_RADIAL", focal, photo.width, photo.height)
            lens.params = [*lens.params[:3], _NO_DISTORTION]
            model.add_camera_with_trivial_rig(lens)
            model.add_image_with_trivial_frame(pycolmap.Image(photo.name, camera_id=1, image_id=1), pycolmap.Rigid3d())
            (folder / "sparse" / str(number)).mkdir(parents=True)
            model.write(folder / "sparse" / str(number))
        shutil.rmtree(capture, ignore_errors=True)
    return [capture / "sparse" / str(number) for number in range(len(chosen))]
