"""Which pairs of splats to register. A few for each splat will do, as long as they join it to the others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ns_graphreg.graph import SceneGraph
from ns_splat.scene.extent import sample

_PARTNERS = 2  # for each splat, to close loops
_ASKED, _KNOWN = 500, 4000  # descriptors of a splat


def pairs_to_try(graphs: Sequence[SceneGraph], joined: set[int]) -> Iterator[tuple[int, int]]:
    """The likeliest first, each with its lower index first. The caller adds the pairs that register to `joined`.

    A splat is left out only after it has been tried with every joined one.
    """
    affinity = _affinity(graphs)
    left = sorted(itertools.combinations(range(len(graphs)), 2), key=lambda pair: -affinity[pair])
    while pair := next((pair for pair in left if len(joined.intersection(pair)) == 1), None):
        left.remove(pair)
        yield pair
    partners = np.argsort(-affinity, axis=1, kind="stable")[:, :_PARTNERS]
    yield from ((a, b) for a, b in left if {a, b} <= joined and (a in partners[b] or b in partners[a]))


def _affinity(graphs: Sequence[SceneGraph]) -> NDArray[np.float64]:
    """Each node votes for the other splats that have one more like it than most splats do."""
    looks = [graph.landmarks.descriptors for graph in graphs]
    looks = looks if any(map(len, looks)) else [graph.objects.descriptors for graph in graphs]
    votes, described = np.diag(np.full(len(graphs), -np.inf)), [index for index, own in enumerate(looks) if len(own)]
    for index in described if len(described) > 2 else []:
        asked, others = sample(looks[index], _ASKED), [other for other in described if other != index]
        best = np.stack([(asked @ sample(looks[other], _KNOWN).T).max(axis=1) for other in others])
        votes[index, others] = np.square((best - np.median(best, axis=0)).clip(min=0)).mean(axis=1)
    return votes + votes.T
