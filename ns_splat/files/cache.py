"""Results that are slow to compute, kept under a digest of all that they depend on."""

from __future__ import annotations

import dataclasses
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import xxhash

from ns_splat.files.atomic import replacing, sweep

Arrays = dict[str, np.ndarray]

MAX_BYTES = 4 << 30
_ABANDONED = 3600  # seconds


def cache_folder() -> Path:
    return Path(os.environ.get("NS_SPLAT_CACHE") or platformdirs.user_cache_dir("ns-splat"))


def cached(stage: str, inputs: Any, compute: Callable[[], Arrays], options: Any = None) -> Arrays:
    """What `compute` gave before for equal `inputs` and `options` in this version of ns-splat, or else gives now.

    `options` is the stage's frozen dataclass. `inputs` are arrays, tensors and plain values, in sequences, mappings
    and dataclasses. Anything else is a TypeError, as its content is not known. `compute` must depend on nothing
    else, so a search in it is bounded by a count and never by a clock.
    """
    digest = xxhash.xxh3_128()
    for part in _content([_version(), inputs, options]):
        digest.update(part)
    folder = cache_folder()
    path = folder / f"{stage}-{digest.hexdigest()}.cached.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        with suppress(OSError):
            path.touch()
        return dict(stored)
    arrays = compute()
    with suppress(OSError):  # A cache that cannot be written costs only time.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as temporary:
            np.savez(temporary, **arrays)  # type: ignore[arg-type]
        _trim(folder)
    return arrays


@cache
def _version() -> str:
    from importlib.metadata import version

    return version("ns-splat")


def _content(value: Any) -> Iterator[Any]:
    if hasattr(value, "detach"):
        value = value.numpy(force=True)
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    elif dataclasses.is_dataclass(value):
        yield from _content({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    elif isinstance(value, str | bytes | int | float | np.generic | None):
        yield f"{value!a},".encode()
    elif isinstance(value, Sequence | Mapping):
        yield f"[{len(value)}".encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _content(item)
    else:
        raise TypeError(f"a {type(value).__name__} cannot be part of a cache's key")


def _trim(folder: Path) -> None:
    """Drops what was used longest ago."""
    sweep(folder, _ABANDONED)
    total = 0
    for path in sorted(folder.glob("*.cached.npz"), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > MAX_BYTES:
            path.unlink()
