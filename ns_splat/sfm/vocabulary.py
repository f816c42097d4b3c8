"""Visual words, learnt from the photos themselves. They tell which photos look alike, and speed up matching."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2

from ns_splat.scene.extent import sample

_WORDS = 64
_PROBES = 4  # A descriptor's match is sought among those of its nearest so many words.
_TRAINING_DESCRIPTORS = 20_000
_RATIO = 0.85  # Lowe's


@dataclass(frozen=True, eq=False)
class Indexed:
    """A photo's unit descriptors, with an inverted file over the words."""

    descriptors: NDArray[np.floating]
    members: list[NDArray[np.intp]]
    """For each word, the descriptors to which it is the nearest."""
    probes: list[NDArray[np.intp]]
    """For each word, the descriptors that have it among their nearest: the row times `_PROBES`, plus its rank."""
    embedding: NDArray[np.float32]
    """A unit vector for the whole photo (VLAD)."""

    @staticmethod
    def of(descriptors: NDArray[np.floating], words: NDArray[np.float32]) -> Indexed:
        rows = descriptors.astype(np.float32)
        nearest = (np.square(words).sum(axis=1) - 2 * rows @ words.T).argsort(axis=1)[:, :_PROBES]
        members = [np.flatnonzero(nearest[:, 0] == word) for word in range(_WORDS)]
        probes = [np.flatnonzero(nearest == word) for word in range(_WORDS)]
        residuals = np.stack([(rows[own] - word).sum(axis=0) for own, word in zip(members, words, strict=True)])
        residuals /= np.linalg.norm(residuals, axis=1, keepdims=True).clip(min=1e-9) * np.sqrt(_WORDS)
        return Indexed(descriptors, members, probes, residuals.ravel())


def learn_words(descriptors: Sequence[np.ndarray], seed: int) -> NDArray[np.float32]:
    each = 1 + _TRAINING_DESCRIPTORS // len(descriptors)
    training = np.concatenate([sample(rows, each) for rows in descriptors]).astype(np.float32)
    if len(training) < _WORDS:
        return np.zeros((_WORDS, training.shape[1]), np.float32)
    with warnings.catch_warnings(action="ignore"):  # A word that no descriptor has does no harm.
        return kmeans2(training, _WORDS, minit="points", seed=seed)[0]


def match_by_words(first: Indexed, second: Indexed) -> NDArray[np.uint32]:
    """(n, 2) indices of descriptors that are each other's best match, and clearly better than the next.

    It compares about a fifteenth of all pairs of descriptors.
    """
    queries = first.descriptors.astype(np.float32)
    targets = second.descriptors.astype(np.float32)
    best = np.zeros((len(queries), _PROBES), np.float32)
    runners_up = np.zeros_like(best)
    partners = np.full(best.shape, -1)
    for slots, members in zip(first.probes, second.members, strict=True):
        if len(slots) and len(members):
            similarity = queries[slots // _PROBES] @ targets[members].T
            winners = np.arange(len(slots)), similarity.argmax(axis=1)
            best.flat[slots] = similarity[winners]
            mutual = similarity[winners] == similarity.max(axis=0)[winners[1]]
            partners.flat[slots] = np.where(mutual, members[winners[1]], -1)
            similarity[winners] = 0
            runners_up.flat[slots] = similarity.max(axis=1)
    winners = np.arange(len(queries)), best.argmax(axis=1)
    top = best[winners]
    best[winners] = runners_up[winners]
    kept = (partners[winners] >= 0) & (1 - top < _RATIO**2 * (1 - best.max(axis=1)))
    return np.column_stack([winners[0], partners[winners]])[kept].astype(np.uint32)
