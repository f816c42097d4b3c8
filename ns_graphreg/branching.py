"""A maximum clique within a time limit, by branch and bound. The graph libraries' searches cannot be given one."""

from __future__ import annotations

import itertools
import time

import numpy as np
from numpy.typing import NDArray

SECONDS = 0.02
"""Of its thread's CPU time, after which a search settles for the largest clique so far."""
_VERTICES = 48
_UNTIMED = 500  # branches. A search that needs no more never reads the clock, and so has one result on any machine.


def maximum_clique(adjacency: NDArray[np.bool_], seconds: float = SECONDS) -> NDArray[np.intp]:
    """Exact among the best-connected vertices, unless the time runs out."""
    kept = np.arange(len(adjacency))
    while len(kept) > _VERTICES:
        degrees = adjacency[np.ix_(kept, kept)].sum(axis=1)
        kept = kept[np.argsort(-degrees, kind="stable")[: max(_VERTICES, len(kept) * 2 // 3)]]
    # A set of vertices is the bits of an integer.
    neighbours = (adjacency[np.ix_(kept, kept)] @ (1 << np.arange(len(kept), dtype=np.int64))).tolist()
    branches, deadline, best = itertools.count(), time.thread_time() + seconds, list[int]()

    def extend(clique: list[int], candidates: int) -> None:
        if len(clique) > len(best):
            best[:] = clique
        for colour, vertex in reversed(_coloured(candidates, neighbours)):
            if len(clique) + colour <= len(best) or (next(branches) >= _UNTIMED and time.thread_time() > deadline):
                return
            candidates ^= 1 << vertex
            extend([*clique, vertex], candidates & neighbours[vertex])

    extend([], (1 << len(kept)) - 1)
    return kept[best]


def _coloured(vertices: int, neighbours: list[int]) -> list[tuple[int, int]]:
    """Each after its colour, from 1 upwards. Neighbours differ in colour, so a clique has at most one of each."""
    found, colour = [], 0
    while free := vertices:
        colour += 1
        while free:
            vertex = (free & -free).bit_length() - 1
            found.append((colour, vertex))
            vertices ^= 1 << vertex
            free &= vertices & ~neighbours[vertex]
    return found
