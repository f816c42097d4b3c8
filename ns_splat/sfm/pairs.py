"""Which photos are matched: those that follow each other, look alike, or were taken near each other."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ns_splat.sfm.options import SfmOptions

Pair = tuple[int, int]


def choose_pairs(embeddings: NDArray[np.float32], positions: NDArray[np.float64], options: SfmOptions) -> list[Pair]:
    """A bounded number for each photo.

    Photos that look alike have similar unit `embeddings`. `positions` (n, 3) are in metres, and NaN without a GPS fix.
    """
    count = len(embeddings)
    pairs = {(first, first + gap) for gap in options.following for first in range(count - gap)}
    pairs |= _nearest(-embeddings @ embeddings.T, options.retrieved, pairs)
    pairs |= _nearest(cdist(positions[:, :2], positions[:, :2]), options.nearby, set())
    return sorted(pairs)


def _nearest(distances: np.ndarray, count: int, known: set[Pair]) -> set[Pair]:
    """Each photo with the `count` nearest that it is not `known` to be paired with. NaN is out of reach."""
    np.fill_diagonal(distances, np.nan)
    for first, second in known:
        distances[first, second] = distances[second, first] = np.nan
    return {
        (min(first, second), max(first, second))
        for first, row in enumerate(distances)
        for second in row.argsort(kind="stable")[:count].tolist()
        if np.isfinite(row[second])
    }
