"""View consensus: which masks, in different photos, show one object."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ns_instgs.finding.evidence import Evidence
from ns_splat.progress import track

_AGREE = 0.6  # The IoU at which a mask shows an object, over the Gaussians that both could have seen.
_SAME = 0.8  # The IoU at which two objects are one.
FEWEST = 24  # Gaussians
_SAMPLE = 200_000  # Tracking looks at no more Gaussians than this.

_Track = tuple[NDArray[np.int64], float]
"""Masks, and their consensus."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """An object, a part of one, or several together. Candidates overlap."""

    rows: NDArray[np.int64]
    masks: NDArray[np.int64]
    consensus: float
    """The masks' summed IoU with it."""
    embedding: NDArray[np.float32]
    label: int


def candidates(evidence: Evidence) -> list[Candidate]:
    """The tracked objects, each with the Gaussians that its masks' gradient picks. Best agreed first."""
    every = 1 + evidence.seen.shape[1] // _SAMPLE
    sample = replace(evidence, seen=evidence.seen[:, ::every], inside=evidence.inside[:, ::every])
    areas, found = evidence.inside.sum(axis=1), []
    for masks, consensus in _distinct(sample, sorted(_tracks(sample), key=lambda one: -one[1])):
        rows = np.flatnonzero(evidence.gradient(masks) > 0)
        if len(rows) >= FEWEST:
            embedding = np.sqrt(areas[masks]) @ evidence.embeddings[masks]
            label = int(np.bincount(evidence.labels[masks]).argmax())
            found.append(Candidate(rows, masks, consensus, embedding / np.linalg.norm(embedding), label))
    return found


def _tracks(evidence: Evidence) -> Iterator[_Track]:
    """Each mask that no object explains yet starts one, which takes the mask that fits it best in every photo."""
    areas, inside, seen = evidence.inside.sum(axis=1), evidence.inside.tocsc(), evidence.seen.tocsc()
    explained = areas == 0

    def agreeing(gradient: NDArray[np.float32]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        rows = np.flatnonzero(gradient > 0)
        shared, shown = inside[:, rows].sum(axis=1), seen[:, rows].sum(axis=1)[evidence.photos]
        near = np.flatnonzero(shared > np.maximum(_AGREE * shown, 0.25 * areas))
        overlaps = shared[near] / (shown[near] + evidence.inside[near] @ (gradient < 0))
        order = np.argsort(-overlaps, kind="stable")
        best = order[np.unique(evidence.photos[near[order]], return_index=True)[1]]
        best = best[overlaps[best] > _AGREE]
        return near[best], overlaps[best]

    for seed in track(np.argsort(-areas, kind="stable"), "Tracking objects"):
        if explained[seed]:
            continue
        masks, overlaps = np.array([seed]), np.ones(1, np.float32)
        for _ in range(3):
            if len(masks):
                masks, overlaps = agreeing(evidence.gradient(masks))
        explained[masks[overlaps > _SAME]] = True
        if len(masks):
            yield masks, float(overlaps.sum())


def _distinct(evidence: Evidence, tracks: list[_Track]) -> Iterator[_Track]:
    """Without those that nearly repeat an earlier one, with which they would share a mask."""
    weights = evidence.seen.sum(axis=0)
    users: dict[int, list[tuple[NDArray[np.int64], float]]] = defaultdict(list)
    for masks, consensus in tracks:
        own = weights * (evidence.gradient(masks) > 0)
        rows, total = np.flatnonzero(own), own.sum()
        rivals = {id(rival): rival for mask in masks for rival in users[mask]}.values()
        if not any(own[theirs].sum() * (1 + _SAME) > _SAME * (total + size) for theirs, size in rivals):
            entry = rows, total
            for mask in masks:
                users[mask].append(entry)
            yield masks, consensus
