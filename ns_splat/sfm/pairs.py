"""Which photos are matched: those that follow each other, look alike, or were taken near each other."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2, vq
from scipy.spatial.distance import cdist

from ns_splat.scene.extent import sample
from ns_splat.sfm.options import SfmOptions

Pair = tuple[int, int]

_WORDS = 64  # of the visual vocabulary
_TRAINING_DESCRIPTORS = 20_000


def choose_pairs(descriptors: Sequence[np.ndarray], positions: NDArray[np.float64], options: SfmOptions) -> list[Pair]:
    """A bounded number for each photo. `positions` (n, 3) are in metres by GPS, and NaN for a photo without a fix."""
    count = len(descriptors)
    pairs = {(first, first + gap) for gap in options.following for first in range(count - gap)}
    embeddings = vlad(descriptors, options.seed)
    pairs |= _nearest(-embeddings @ embeddings.T, options.retrieved, pairs)
    pairs |= _nearest(cdist(positions[:, :2], positions[:, :2]), options.nearby, set())
    return sorted(pairs)


def vlad(descriptors: Sequence[np.ndarray], seed: int) -> NDArray[np.float32]:
    """A unit embedding of each photo (VLAD), over a vocabulary that is learnt from these photos, so none is fetched."""
    each = 1 + _TRAINING_DESCRIPTORS // len(descriptors)
    training = np.concatenate([sample(rows, each) for rows in descriptors]).astype(np.float32)
    embeddings = np.zeros((len(descriptors), _WORDS, training.shape[1]), np.float32)
    if len(training) >= _WORDS:
        with warnings.catch_warnings(action="ignore"):  # A word that no descriptor has does no harm.
            words = kmeans2(training, _WORDS, minit="points", seed=seed)[0]
        for embedding, stored in zip(embeddings, descriptors, strict=True):
            rows = stored.astype(np.float32)
            nearest = vq(rows, words)[0]
            np.add.at(embedding, nearest, rows - words[nearest])
    embeddings /= np.linalg.norm(embeddings, axis=2, keepdims=True).clip(min=1e-9) * np.sqrt(_WORDS)
    return embeddings.reshape(len(descriptors), -1)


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
