"""Plain photos: finding them in a folder, copying them upright, and what their EXIF says."""

from __future__ import annotations

import logging
import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import ExifTags, Image, ImageOps

from ns_splat.errors import InputError
from ns_splat.files.captures import pictures
from ns_splat.files.captures.layout import PHOTO_FOLDERS, Finder, colmap_models, transforms_file
from ns_splat.files.captures.masks import MASK_FOLDERS, MaskFinder, is_inverted, is_mask_name
from ns_splat.files.refusal import blaming
from ns_splat.progress import track

logger = logging.getLogger(__name__)

MAX_PHOTOS = 2000
_TAG = ExifTags.Base
_LENS_TAGS = (_TAG.Make, _TAG.Model, _TAG.BodySerialNumber, _TAG.LensModel, _TAG.FocalLength, _TAG.DigitalZoomRatio)
_FILM_SIDE = 35.0  # Millimetres: 36 for 3:2, and 34.6 for the 4:3 of phones and drones, whose 16:9 keeps that side.


@dataclass(frozen=True)
class PlainPhoto:
    """An upright photo that has no pose yet."""

    name: str
    """Its path below the folder of photos."""
    width: int
    height: int
    lens: str = ""
    """What EXIF says of the camera, lens and zoom. Empty if it says nothing."""
    focal: float | None = None
    """In pixels, by EXIF."""
    fix: tuple[float, float, float] | None = None
    """Latitude and longitude in degrees, and altitude in metres, which is NaN if GPS gave none."""


def find_photos(folder: Path) -> dict[str, Path]:
    """The photos at any depth, by their names below the folder, or below its `images` if it has one."""
    if inner := [path for path in sorted(folder.glob("*/")) if transforms_file(path) or colmap_models(path)]:
        raise InputError(f"{folder}: it holds captures; name each of them, such as {inner[0]}")
    root = next((folder / name for name in PHOTO_FOLDERS if (folder / name).is_dir()), folder)
    # A run's folder holds renders, and copies of the photos.
    skipped = {page.parent for name in (".lock", "config.yml", "report.json") for page in root.glob(f"*/**/{name}")}
    skipped |= {folder / name for name in MASK_FOLDERS}
    photos = {}
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root)
        hidden = any(part.startswith(".") for part in name.parts)
        if (
            path.suffix.lower() in pictures.SUFFIXES
            and path.is_file()
            and not hidden
            and not is_mask_name(path.name)
            and skipped.isdisjoint(path.parents)
        ):
            photos[name.as_posix()] = path
    if not photos:
        raise InputError(
            f"{folder}: no cameras and no photos: it holds no COLMAP model, transforms.json, JPEG, PNG or HEIC"
        )
    if len(photos) > MAX_PHOTOS:
        raise InputError(f"{folder}: it holds more than the {MAX_PHOTOS:,} photos that are posed; run COLMAP first")
    return photos


def copy_photos(folder: Path, capture: Path) -> list[PlainPhoto]:
    """Copies the photos to the capture's `images`, and their masks to its `masks`. Damaged ones are left out."""
    sources = find_photos(folder)
    masks = MaskFinder(Finder(), folder, plain_names=True)
    photos = []
    errors = []
    with pictures.without_size_warnings():
        for name, source in track(sources.items(), "Copying photos"):
            try:
                photos.append(_copy(source, name, masks.mask_of(name, source), capture, sources))
            except InputError as error:
                errors.append(error)
    if not photos:
        raise errors[0]
    for damage in errors:
        logger.warning(f"Left out {damage}")
    return photos


def _copy(source: Path, name: str, mask: Path | None, capture: Path, taken: dict[str, Path]) -> PlainPhoto:
    """A file is encoded again only if it is HEIC or stored on its side, which COLMAP's format cannot express."""
    stem = Path(name).with_suffix("").as_posix()
    pictures.read_colours(source, 1, 1)  # Damage may lie beyond the header.
    with blaming(source), Image.open(source) as image:
        exif = image.getexif()
        orientation = exif.get(_TAG.Orientation, 1)
        is_heic = image.format == "HEIF"
        upright = ImageOps.exif_transpose(image) if is_heic or orientation != 1 else None
        photo = _described(name, (upright or image).size, exif)
    if is_heic:
        free = not any(other != name and other.casefold().startswith(f"{stem}.".casefold()) for other in taken)
        photo = replace(photo, name=f"{stem if free else name}.jpg")
    target = capture / "images" / photo.name
    target.parent.mkdir(parents=True, exist_ok=True)
    if upright is None:
        shutil.copyfile(source, target)
    else:
        kept = {key: upright.info[key] for key in ("exif", "icc_profile") if upright.info.get(key)}
        (upright.convert("RGB") if is_heic else upright).save(target, quality=95, **kept)
    if mask is not None:
        _copy_mask(mask, capture / "masks" / f"{photo.name}.png", orientation, photo)
    return photo


def _copy_mask(source: Path, target: Path, orientation: int, photo: PlainPhoto) -> None:
    """It is turned with its photo, unless its shape shows that it was drawn on the upright one."""
    image = Image.fromarray(pictures.read_mask(source, *pictures.stored_size(source), is_inverted(source)))
    image.getexif()[_TAG.Orientation] = orientation
    turned = ImageOps.exif_transpose(image)
    target.parent.mkdir(parents=True, exist_ok=True)
    (turned if (turned.width > turned.height) == (photo.width > photo.height) else image).save(target)


def _described(name: str, size: tuple[int, int], exif: Image.Exif) -> PlainPhoto:
    tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    lens = " ".join(str(tags[tag]) for tag in _LENS_TAGS if tag in tags)
    equivalent = tags.get(_TAG.FocalLengthIn35mmFilm)
    focal = equivalent * max(size) / _FILM_SIDE if isinstance(equivalent, int) and equivalent else None
    return PlainPhoto(
        name, *size, f"{lens} {equivalent or ''}".strip(), focal, _fix(exif.get_ifd(ExifTags.IFD.GPSInfo))
    )


def _fix(tags: dict) -> tuple[float, float, float] | None:
    gps = ExifTags.GPS
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        latitude, longitude = (
            sum(float(part) / 60**place for place, part in enumerate(tags[tag]))
            for tag in (gps.GPSLatitude, gps.GPSLongitude)
        )
        latitude *= -1 if tags.get(gps.GPSLatitudeRef) == "S" else 1
        longitude *= -1 if tags.get(gps.GPSLongitudeRef) == "W" else 1
        altitude = float(tags.get(gps.GPSAltitude, math.nan))
        altitude *= -1 if tags.get(gps.GPSAltitudeRef) in (1, b"\x01") else 1
        # Cameras write zeros while they have no fix.
        if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):
            return latitude, longitude, altitude
    return None


def lens_groups(photos: Sequence[PlainPhoto]) -> list[int]:
    """A number for each photo, which is the same for those that were taken through one lens.

    Without EXIF, photos of one size are from one camera, unless the sizes are as many as in photos from the web.
    """
    sizes = {frozenset((photo.width, photo.height)) for photo in photos if not photo.lens}
    from_the_web = len(sizes) > 2
    keys = [(photo.lens or (photo.name if from_the_web else ""), photo.width, photo.height) for photo in photos]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return [numbers[key] for key in keys]
