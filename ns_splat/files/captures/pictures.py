"""Picture files as 8-bit arrays of their stored pixels. Orientation tags are ignored, as COLMAP ignores them."""

from __future__ import annotations

import mmap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from ns_splat.files.captures.colour_profiles import in_srgb
from ns_splat.files.refusal import blaming

MAX_PHOTO_PIXELS = 175_000_000
_HEIF_SUFFIXES = (".heic", ".heif")
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm", *_HEIF_SUFFIXES)
_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM")
# Pillow turns TIFFs, and only those, by their orientation tag. This turns them back.
_STORED_FROM_SHOWN = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@contextmanager
def without_size_warnings() -> Iterator[None]:
    """Pillow warns well below our limit. Enter this outside any threads: warning filters are shared."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        yield


def stored_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header. Raises InputError for a file that has been cut short."""
    with _opened(path) as image:
        if image.format in _END_MARKS and not _holds(image, _END_MARKS[image.format]):
            image.load()
        if image.format == "TIFF":
            return image.getexif()[ExifTags.Base.ImageWidth], image.getexif()[ExifTags.Base.ImageLength]
        return image.size


def orientation(path: Path) -> int:
    """The EXIF orientation, from 1 to 8. Only tags that lie in the header are read."""
    with _opened(path) as image:
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))


def read_colours(path: Path, width: int, height: int) -> NDArray[np.uint8]:
    """sRGB as (height, width, 3), or 4 with colours multiplied by alpha if any pixel is transparent."""
    with _opened(path) as image:
        # JPEGs decode faster at a half, quarter or eighth. A factor that left a remainder would shift the picture.
        for factor in (8, 4, 2):
            (columns, spare_x), (rows, spare_y) = divmod(image.width, factor), divmod(image.height, factor)
            if spare_x == spare_y == 0 and columns >= width and rows >= height:
                image.draft(None, (columns, rows))
                break
        pixels = np.asarray(_rgb_or_rgba(_stored(image)))
    return in_srgb(resample(pixels, width, height), image.info.get("icc_profile"))


def read_mask(path: Path, width: int, height: int, inverted: bool = False) -> NDArray[np.uint8]:
    """(height, width): 255 where no ignored pixel contributes. Black and transparent pixels are the ignored ones."""
    with _opened(path) as image:
        noise = 127 if image.format == "JPEG" else 0
        stored = _stored(image)
        if stored.mode.startswith("I") or (stored.mode in ("1", "L", "F") and not stored.has_transparency_data):
            kept = np.asarray(stored) > noise
        else:
            kept = _kept_by_colours(np.asarray(stored.convert("RGBA")), noise)
    return resample((kept != inverted) * np.uint8(255), width, height)


def _kept_by_colours(rgba: NDArray[np.uint8], noise: int) -> NDArray[np.bool_]:
    """Black counts only in an opaque or a black-and-white picture. In a cut-out it is a colour like any other."""
    opaque = rgba[..., 3] > 127
    brightness = np.maximum(np.maximum(rgba[..., 0], rgba[..., 1]), rgba[..., 2])
    if opaque.all():
        return brightness > noise
    shown = brightness[opaque]
    black_and_white = (shown == 255).any() and np.isin(shown, (0, 255)).mean() > 0.9
    return opaque & (brightness > noise) if black_and_white else opaque


def read_labels(path: Path) -> NDArray[np.int64]:
    """At the stored size, a number for each grey, palette entry or colour: 0 where it is black or transparent."""
    with _opened(path) as image:
        stored = _stored(image)
        if image.format == "JPEG":
            greys = np.asarray(stored.convert("L"))
            if ((greys > 48) & (greys < 208)).sum() > (greys >= 208).sum():
                raise ValueError("JPEG keeps only black and white masks apart; save labels as PNG")
            return (greys > 127).astype(np.int64)
        if len(stored.getbands()) == 1:
            return np.asarray(stored).astype(np.int64)
        pixels = np.asarray(stored.convert("RGBA"))
    colours = pixels[..., :3] @ np.array([1 << 16, 1 << 8, 1])
    if pixels[..., 3].min() > 127:
        return colours
    cut_out = len(np.unique(colours[pixels[..., 3] > 0])) > 64  # The object's own pixels, and not flat colours.
    return np.where(pixels[..., 3] > pixels[..., 3].max() // 2, 1 if cut_out else colours + 1, 0)


def resample(pixels: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
    """Each new pixel is the mean over its area."""
    import cv2

    return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA), dtype=np.uint8)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"it has more than the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels"
    with blaming(path, SyntaxError, EOFError), path.open("rb") as file:
        try:
            image = Image.open(file, formats=_formats(path))
        except UnidentifiedImageError as error:
            raise ValueError(f"it is damaged, or not a picture in one of {', '.join(_FORMATS)}") from error
        except Image.DecompressionBombError as error:
            raise ValueError(too_large) from error
        if image.width * image.height > MAX_PHOTO_PIXELS:
            raise ValueError(too_large)
        yield image


def _formats(path: Path) -> tuple[str, ...]:
    if path.suffix.lower() not in _HEIF_SUFFIXES:
        return _FORMATS
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF", *_FORMATS)


def _holds(image: Any, mark: bytes) -> bool:
    """Whether the mark comes anywhere after the header. It need not be last: phones append a video or a depth map."""
    with mmap.mmap(image.fp.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(mark, image.fp.tell()) >= 0


def _stored(image: Image.Image) -> Image.Image:
    orientation = image.getexif().get(ExifTags.Base.Orientation) if image.format == "TIFF" else None
    return image.transpose(_STORED_FROM_SHOWN[orientation]) if orientation in _STORED_FROM_SHOWN else image


def _rgb_or_rgba(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point photos are not supported")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            return image.convert("RGBa")
    return image if image.mode == "RGB" else image.convert("RGB")
