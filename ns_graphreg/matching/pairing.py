"""Which pairs of splats to register. A few for each splat will do, as long as they join it to the others."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ns_graphreg.scene_graph.nodes import SceneGraph
from ns_splat.scene.extent import sample


class Pairing:
    """A splat is left out only after it has been tried with every joined one."""

    def __init__(self, graphs: Sequence[SceneGraph], started: Sequence[int] = (), partners: int = 2) -> None:
        """The `started` splats meet the first one first. To close loops, each meets its likeliest `partners`."""
        self.joined = {0}
        """The caller adds both splats of each pair that registers."""
        affinity = _affinity(graphs)
        self._left = sorted(itertools.combinations(range(len(graphs)), 2), key=lambda pair: -affinity[pair])
        self._left.sort(key=lambda pair: not (pair[0] == 0 and pair[1] in started))
        self._partners = np.argsort(-affinity, axis=1, kind="stable")[:, :partners]

    def take(self, count: int) -> list[tuple[int, int]]:
        """Up to `count` pairs to try next, each with its lower index first. It is empty when the work is done."""
        joining = [pair for pair in self._left if len(self.joined.intersection(pair)) == 1]
        near = [(a, b) for a, b in self._left if a in self._partners[b] or b in self._partners[a]]
        taken = (joining + [pair for pair in near if self.joined.issuperset(pair)])[:count]
        self._left = [pair for pair in self._left if pair not in taken]
        return taken


def _affinity(graphs: Sequence[SceneGraph]) -> NDArray[np.float64]:
    """Each node votes for the other splats that have one more like it than most splats do."""
    descriptors = [graph.keypoints.descriptors for graph in graphs]
    descriptors = descriptors if any(map(len, descriptors)) else [graph.objects.descriptors for graph in graphs]
    votes = np.diag(np.full(len(graphs), -np.inf))
    described = [index for index, own in enumerate(descriptors) if len(own)]
    for index in described if len(described) > 2 else []:
        asked = sample(descriptors[index], 500)
        others = [other for other in described if other != index]
        best = np.stack([(asked @ sample(descriptors[other], 4000).T).max(axis=1) for other in others])
        votes[index, others] = np.square((best - np.median(best, axis=0)).clip(min=0)).mean(axis=1)
    return votes + votes.T
