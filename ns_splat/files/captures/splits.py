"""The splits into training and held-out photos that a capture may state."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ns_splat.files.captures.layout import spelling
from ns_splat.files.captures.listing import Entry


def with_split(entries: Sequence[Entry], training: Iterable[str] | None, testing: Iterable[str] | None) -> list[Entry]:
    """The entries, each on its side of a split that is given as lists of names.

    A list that is None holds all that the other lacks. A photo in both lists is trained on, and so is not held out.
    """
    if training is None and testing is None:
        return list(entries)
    everything = {_key(entry.name) for entry in entries}
    tested = everything if testing is None else set(map(_key, testing))
    trained = everything - tested if training is None else set(map(_key, training))
    if not trained & everything:
        raise ValueError("its split names none of its photos for training")
    held_out = tested - trained
    used = tested | trained
    return [replace(each, held_out=_key(each.name) in held_out, unused=_key(each.name) not in used) for each in entries]


def _key(name: str) -> str:
    return spelling(os.path.normpath(name.strip().replace("\\", "/")))
