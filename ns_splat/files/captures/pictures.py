"""Picture files as 8-bit arrays of their stored pixels. Orientation tags are ignored, as COLMAP ignores them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from ns_splat.files.refusal import blaming

MAX_PHOTO_PIXELS = 175_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm")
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
    """Width and height, from the header alone."""
    with _opened(path) as image:
        if image.format == "TIFF":
            return image.getexif()[ExifTags.Base.ImageWidth], image.getexif()[ExifTags.Base.ImageLength]
        return image.size


def read_colours(path: Path, width: int, height: int) -> NDArray[np.uint8]:
    """(height, width, 3), or 4 with colours multiplied by alpha if any pixel is transparent."""
    with _opened(path) as image:
        # JPEGs decode faster at a half, quarter or eighth. A factor that left a remainder would shift the picture.
        for factor in (8, 4, 2):
            (columns, spare_x), (rows, spare_y) = divmod(image.width, factor), divmod(image.height, factor)
            if spare_x == spare_y == 0 and columns >= width and rows >= height:
                image.draft(None, (columns, rows))
                break
        pixels = np.asarray(_rgb_or_rgba(_stored(image)))
    return resample(pixels, width, height)


def read_mask(path: Path, width: int, height: int) -> NDArray[np.uint8]:
    """(height, width): 255 where no black pixel contributes. In a mask with transparency, that counts as black."""
    with _opened(path) as image:
        noise = 127 if image.format == "JPEG" else 0
        stored = _stored(image)
        if stored.mode.startswith("I") or stored.mode in ("1", "L", "F"):
            values = np.asarray(stored)
        else:
            pixels = np.asarray(_rgb_or_rgba(stored))
            values = pixels[..., 3] if pixels.shape[2] == 4 else pixels.max(axis=2)
    return resample((values > noise) * np.uint8(255), width, height)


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
    if pixels[..., 3].min() == 255:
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
            image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError as error:
            raise ValueError(f"it is damaged, or not a picture in one of {', '.join(_FORMATS)}") from error
        except Image.DecompressionBombError as error:
            raise ValueError(too_large) from error
        if image.width * image.height > MAX_PHOTO_PIXELS:
            raise ValueError(too_large)
        yield image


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
