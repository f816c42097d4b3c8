"""Recognises the photos that a reference has already, also where an update has kept only relit copies of them."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from pathlib import Path

from ns_ground.shared_photos import digest
from ns_splat.files.captures import Shot
from ns_splat.files.captures.transforms import read_json
from ns_splat.files.inputs import run_of
from ns_splat.files.refusal import blaming

UPDATED = "update"
"""The folder of an update's capture."""
_SOURCES = "sources.json"


def write_sources(capture: Path, shots: Iterable[Shot], earlier: Collection[str]) -> None:
    """Lists the digests of the photos that an update's capture was made from, with those of `earlier` updates."""
    digests = sorted({*earlier, *map(digest, shots)})
    (capture / _SOURCES).write_text(json.dumps({"xxh3_128": digests}, indent=1))


def read_sources(reference: Path, capture: Path) -> frozenset[str]:
    """The digests of the photos that updates have put into the `reference`, whose views are `capture`.

    A run is searched too, because the update of a bare file counts as bare, and gets new views.
    """
    digests = set[str]()
    for file in (capture / _SOURCES, reference / _SOURCES, *run_of(reference).glob(f"{UPDATED}*/{_SOURCES}")):
        if file.is_file():
            with blaming(file, KeyError, TypeError):
                digests.update(map(str, read_json(file)["xxh3_128"]))
    return frozenset(digests)
