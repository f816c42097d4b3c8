"""Results that are slow to compute, kept under a digest of all that they depend on."""

from __future__ import annotations

import dataclasses
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import xxhash

from ns_splat.files.atomic import replacing

Arrays = dict[str, np.ndarray]

MAX_BYTES = 4 << 30


def cached(kind: str, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
    """What `compute` gave for equal `inputs` before, or gives now.

    `inputs` are arrays, tensors and plain values, in sequences and dataclasses. Change `kind` with what is computed.
    """
    digest = xxhash.xxh3_128()
    for part in _content(inputs):
        digest.update(part)
    folder = Path(os.environ.get("NS_SPLAT_CACHE") or platformdirs.user_cache_dir("ns-splat"))
    path = folder / f"{kind}-{digest.hexdigest()}.cached.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        path.touch()
        return dict(stored)
    arrays = compute()
    with suppress(OSError):  # A cache that cannot be written costs only time.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as temporary:
            np.savez(temporary, **arrays)  # type: ignore[arg-type]
        _trim(folder)
    return arrays


def _content(value: Any) -> Iterator[Any]:
    if hasattr(value, "detach"):
        value = value.numpy(force=True)
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    elif dataclasses.is_dataclass(value):
        yield from _content([getattr(value, field.name) for field in dataclasses.fields(value)])
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _content(item)
    else:
        yield f"{value!a},".encode()


def _trim(folder: Path) -> None:
    """Drops what was used longest ago."""
    total = 0
    for path in sorted(folder.glob("*.cached.npz"), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > MAX_BYTES:
            path.unlink()
