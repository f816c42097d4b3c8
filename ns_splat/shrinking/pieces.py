"""Cuts a splat into boxes of equal count, so that work on a large one takes no more memory than on a small one."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.splats.packing import spatial_order
from ns_splat.scene.extent import sample

Indices = NDArray[np.intp]

PIECE = 65_536
"""The most Gaussians that are merged among themselves. The border of so many holds about one in a hundred of them."""


def pieces_of(means: np.ndarray, most: int = PIECE) -> list[Indices]:
    """The rows in each leaf of a balanced k-d tree, at most `most`, along a Morton curve.

    The number of leaves is a power of two, and each half of the list, each quarter and so on fills a box too.
    """
    pieces = [np.arange(len(means))]
    while max(map(len, pieces)) > most:
        pieces = [half for rows in pieces for half in _halves(means, rows)]
    return [rows[spatial_order(means[rows])] for rows in pieces]


def _halves(means: np.ndarray, rows: Indices) -> list[Indices]:
    """Split across the longest side. The outermost tenths do not count, so that strays do not choose it."""
    low, high = np.quantile(means[sample(rows, 2000)], [0.1, 0.9], axis=0)
    middle = len(rows) // 2
    order = np.argpartition(means[rows, np.argmax(high - low)], middle)
    return [np.sort(rows[half]) for half in np.split(order, [middle])]
