"""A maximum clique by branch and bound, in bounded work. The graph libraries' searches cannot be bounded."""

import itertools

import numpy as np
from numpy.typing import NDArray

_VERTICES = 48  # A set of them must fit the bits of an int64.


def maximum_clique(adjacency: NDArray[np.bool_], max_branches: int) -> NDArray[np.intp]:
    """The vertices of a largest clique among the best-connected ones, or of the largest within `max_branches`."""
    kept = np.arange(len(adjacency))
    while len(kept) > _VERTICES:
        degrees = adjacency[np.ix_(kept, kept)].sum(axis=1)
        kept = kept[np.argsort(-degrees, kind="stable")[: max(_VERTICES, len(kept) * 2 // 3)]]
    # A set of vertices is the bits of an integer.
    neighbours = (adjacency[np.ix_(kept, kept)] @ (1 << np.arange(len(kept), dtype=np.int64))).tolist()
    branches = itertools.count()
    best: list[int] = []

    def extend(clique: list[int], candidates: int) -> None:
        if len(clique) > len(best):
            best[:] = clique
        for colour, vertex in reversed(_coloured(candidates, neighbours)):
            if len(clique) + colour <= len(best) or next(branches) >= max_branches:
                return
            candidates ^= 1 << vertex
            extend([*clique, vertex], candidates & neighbours[vertex])

    extend([], (1 << len(kept)) - 1)
    return kept[best]


def _coloured(vertices: int, neighbours: list[int]) -> list[tuple[int, int]]:
    """A greedy colouring, as (colour, vertex) from colour 1 upwards. A clique has at most one of each colour."""
    found = []
    colour = 0
    while free := vertices:
        colour += 1
        while free:
            vertex = (free & -free).bit_length() - 1
            found.append((colour, vertex))
            vertices ^= 1 << vertex
            free &= vertices & ~neighbours[vertex]
    return found
