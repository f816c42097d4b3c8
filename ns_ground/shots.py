"""The photos of several collections in one model: their names there, and their shots."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from ns_ground.collection import Collection, unique
from ns_ground.shared_photos import digest, shared_shots
from ns_splat.files.captures import Capture, Shot
from ns_splat.scene.similarity import Similarity


def moved(shots: Sequence[Shot], target_from_source: Similarity) -> list[Shot]:
    return [shot.transformed(target_from_source) for shot in shots]


def own_names(collection: Collection) -> dict[str, str]:
    """Each photo's name below the collection's folder. A model's names may lead out of its folder, and these do not."""
    names = [shot.name for shot in collection.capture.shots]
    inside = ["/".join(part for part in PurePosixPath(name).parts if part.strip("./")) for name in names]
    return dict(zip(names, unique(inside), strict=True))


def joined_names(collections: Sequence[Collection]) -> list[dict[str, str]]:
    """Each collection's photos by their names in the joined model. A photo that several hold has the first's name."""
    names = [{name: f"{each.name}/{own}" for name, own in own_names(each).items()} for each in collections]
    for earlier, later in itertools.combinations(range(len(collections)), 2):
        for shot, original in shared_shots(collections[later].capture, collections[earlier].capture):
            names[later][shot.name] = names[earlier][original.name]
    return names


def joined_shots(parts: Sequence[Sequence[Shot]], names: Sequence[dict[str, str]]) -> list[Shot]:
    """The shots of all parts under their new `names`, each once."""
    shots: dict[str, Shot] = {}
    for part, renamed in zip(parts, names, strict=True):
        for shot in part:
            shots.setdefault(renamed[shot.name], replace(shot, name=renamed[shot.name]))
    return list(shots.values())


def new_shots(collection: Collection, reference: Capture, sources: frozenset[str]) -> list[Shot]:
    """The collection's shots, without the photos that the reference was trained on or has held out.

    `sources` are the digests of those that earlier updates have used.
    """
    if collection.is_reference:
        return []
    known = {shot for shot, twin in shared_shots(collection.capture, reference) if not twin.unused}
    return [
        shot for shot in collection.capture.shots if shot not in known and not (sources and digest(shot) in sources)
    ]
