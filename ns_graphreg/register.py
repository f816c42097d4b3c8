"""Graph-GSReg's registration: a scene graph per splat, pairs of them, and a pose graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ns_graphreg import pose_graph
from ns_graphreg.graph import SceneGraph
from ns_graphreg.options import DEFAULTS, Options
from ns_graphreg.pair import Pair
from ns_graphreg.pairing import Pairing
from ns_graphreg.parts import Part
from ns_graphreg.verdict import Registration
from ns_splat import ranks
from ns_splat.progress import track
from ns_splat.scene.similarity import Similarity

_GIVEN = 10.0  # An edge that the user's start vouches for weighs this much more.


@dataclass(frozen=True, eq=False)
class Layout:
    poses: dict[int, Similarity]
    """`first_from_part`, by index, of those that were placed."""
    gains: dict[int, NDArray[np.float64]]
    """Per colour, what gives each of them the exposure of the first."""
    pairs: dict[tuple[int, int], Registration]
    """Those that were tried."""
    used: list[tuple[int, int]]
    """The pairs that the poses rest on."""
    graphs: list[SceneGraph]
    """Each part's, as full as it had to be."""

    def reason(self, index: int) -> str | None:
        """Why a part was not placed. Parts are counted from 1."""
        if index in self.poses:
            return None
        with_placed = {other: self.pairs[min(index, other), max(index, other)] for other in self.poses}
        other, pair = max(with_placed.items(), key=lambda item: item[1].ambiguous)
        against = f"input {other + 1}" if pair.ambiguous or len(self.poses) == 1 else "each placed input"
        return f"with {against}, {pair.reason}"


def register(
    parts: Sequence[Part],
    graphs: Sequence[SceneGraph],
    starts: Sequence[Similarity | None] | None = None,
    rigid: bool = False,
    options: Options = DEFAULTS,
    full_graphs: Callable[[list[Part]], list[SceneGraph]] | None = None,
) -> Layout:
    """`starts` are rough `world_from_part`, where the world is the first part's frame unless that has one too.

    With `full_graphs`, the `graphs` are quick ones, which are replaced wherever they leave a splat's place in doubt.
    """
    given = [*(starts or [None] * len(parts))]
    given[0] = given[0] or Similarity()
    graphs, quick = list(graphs), set(range(len(parts)) if full_graphs else ())

    def start_of(fixed: int, moving: int) -> Similarity | None:
        one, other = given[fixed], given[moving]
        return one.inverse() @ other if one and other else None

    def registered(indices: tuple[int, int]) -> Registration:
        a, b = indices
        pair = Pair(parts[a], parts[b], (graphs[a], graphs[b]), rigid, options)
        return pair.remembered(start_of(a, b), hasty=not quick.isdisjoint(indices))

    def compared(batch: list[tuple[int, int]]) -> dict[tuple[int, int], Registration]:
        return dict(zip(batch, ranks.shared_out(batch, registered, "Comparing"), strict=True))

    pairs: dict[tuple[int, int], Registration] = {}
    edges, pairing = [], Pairing(graphs, [index for index, start in enumerate(given) if start])
    for batch in track(iter(lambda: pairing.take(ranks.count()), []), "Registering pairs"):
        pairs |= compared(batch)
        pairing.joined.update(*(pair for pair in batch if pairs[pair].fixed_from_moving))
        again = [pair for pair in batch if quick.intersection(pair) and not pairing.joined.issuperset(pair)]
        if again and full_graphs:
            lacking = sorted(quick.intersection(itertools.chain(*again)))
            for index, graph in zip(lacking, full_graphs([parts[index] for index in lacking]), strict=True):
                graphs[index] = graph
            quick.difference_update(lacking)
            pairs |= compared(again)
        for pair in batch:
            if (pose := pairs[pair].fixed_from_moving) and (seen := pairs[pair].agreement):
                pairing.joined.update(pair)
                weight = seen.likeness**2 * seen.extent * (_GIVEN if start_of(*pair) else 1)
                edges.append(pose_graph.Edge(*pair, pose, weight, seen.points))
    poses, kept = pose_graph.solve(edges, rigid)
    gains, used = _gains(kept, pairs, len(parts)), [(edge.fixed, edge.moving) for edge in kept]
    poses = dict(sorted(poses.items()))
    return Layout(poses, {index: gains[index] for index in poses}, dict(sorted(pairs.items())), used, graphs)


def _gains(
    edges: Sequence[pose_graph.Edge], pairs: dict[tuple[int, int], Registration], count: int
) -> NDArray[np.float64]:
    """For each part, by least squares over the edges' log gains."""
    links, log_gains = np.zeros((len(edges), count)), np.zeros((len(edges), 3))
    for row, edge in enumerate(edges):
        seen = pairs[edge.fixed, edge.moving].agreement
        assert seen is not None
        links[row, [edge.moving, edge.fixed]] = edge.weight, -edge.weight
        log_gains[row] = edge.weight * np.log(seen.gain)
    return np.exp(np.vstack([np.zeros(3), np.linalg.lstsq(links[:, 1:], log_gains, rcond=None)[0]]))
