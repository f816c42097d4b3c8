"""View consensus: which masks, in different photos, show one object."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ns_instgs.finding.evidence import Evidence
from ns_splat.progress import track

_AGREE = 0.6  # The IoU at which a mask shows an object, over the Gaussians that both could have seen.
_SAME = 0.8  # The IoU at which two objects are one.
FEWEST = 24  # Gaussians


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
    """Each mask that no object explains yet starts one, which takes the mask that fits it best in every photo."""
    areas, weights = evidence.inside.sum(axis=1), evidence.seen.sum(axis=0)
    inside, seen = evidence.inside.tocsc(), evidence.seen.tocsc()
    explained, found = areas == 0, []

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
        rows = np.flatnonzero(evidence.gradient(masks) > 0)
        if len(rows) >= FEWEST:
            embedding = np.sqrt(areas[masks]) @ evidence.embeddings[masks]
            label = int(np.bincount(evidence.labels[masks]).argmax())
            found.append(Candidate(rows, masks, float(overlaps.sum()), embedding / np.linalg.norm(embedding), label))
    return _distinct(sorted(found, key=lambda candidate: -candidate.consensus), weights)


def _distinct(found: list[Candidate], weights: NDArray[np.float32]) -> list[Candidate]:
    kept: list[Candidate] = []
    totals: list[float] = []
    for candidate in found:
        own = np.zeros_like(weights)
        own[candidate.rows] = weights[candidate.rows]
        shared = np.array([own[other.rows].sum() for other in kept])
        if not (shared > _SAME * (own.sum() + np.array(totals) - shared)).any():
            kept.append(candidate)
            totals.append(own.sum())
    return kept
