"""Photos that would crowd the memory. The system reads them from a temporary file as they are used, and drops them."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from ns_splat.files.cache import cache_folder
from ns_splat.scene.photo import Photo

RESIDENT_BYTES = 256 << 20


def spilled(photos: Iterable[Photo]) -> list[Photo]:
    """All of them. Only the first `RESIDENT_BYTES` must stay in memory."""
    photos = iter(photos)
    held = []
    size = 0
    for photo in photos:
        held.append(photo)
        size += sum(layer.nbytes for layer in _layers(photo).values())
        if size > RESIDENT_BYTES:
            return held + _mapped(photos)
    return held


def _mapped(photos: Iterable[Photo]) -> list[Photo]:
    folder = cache_folder()  # The system's folder for temporary files may itself be in memory.
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None) as file:
        listed = []
        for photo in photos:
            places = {}
            for name, layer in _layers(photo).items():
                places[name] = {"shape": layer.shape, "dtype": layer.dtype, "offset": file.tell()}
                file.write(np.ascontiguousarray(layer).data)
            listed.append((photo.name, photo.camera, places))
        if not listed:
            return []
        file.flush()
        whole = np.memmap(file, mode="r+")
    return [
        Photo(name, camera, **{layer: np.ndarray(buffer=whole, **place) for layer, place in places.items()})
        for name, camera, places in listed
    ]


def _layers(photo: Photo) -> dict[str, Any]:
    return {name: value for name, value in vars(photo).items() if isinstance(value, np.ndarray)}
