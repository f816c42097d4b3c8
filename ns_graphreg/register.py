"""Steps 2 and 3 for any number of splats: pairs are registered, and a pose graph joins them in one frame."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ns_graphreg.matching import pose_graph
from ns_graphreg.matching.pairing import Pairing
from ns_graphreg.pair import Pair
from ns_graphreg.parts import Part
from ns_graphreg.scene_graph.nodes import SceneGraph
from ns_graphreg.thresholds import PAIR, PairOptions
from ns_graphreg.verification.verdict import Refusal, Registration
from ns_splat import ranks
from ns_splat.progress import track
from ns_splat.scene.similarity import Similarity, Vectors

Indices = tuple[int, int]

_GIVEN = 10.0  # An edge that the user's start vouches for weighs this much more.


@dataclass(frozen=True, eq=False)
class Layout:
    poses: dict[int, Similarity]
    """`first_from_part` of the parts that were placed, by index."""
    gains: dict[int, Vectors]
    """Per colour, the factor that gives each of them the exposure of the first."""
    pairs: dict[Indices, Registration | Refusal]
    """The pairs that were tried."""
    used: list[Indices]
    """The pairs that the poses rest on."""
    graphs: list[SceneGraph]
    """Each part's graph, as full as it had to be."""

    def refusal(self, index: int) -> Refusal | None:
        """Why a part was not placed. The reason counts the parts from 1."""
        if index in self.poses:
            return None
        tried = {other: self.pairs[min(index, other), max(index, other)] for other in self.poses}
        refused = {other: found for other, found in tried.items() if isinstance(found, Refusal)}
        other, found = max(refused.items(), key=lambda item: item[1].specific)
        against = f"input {other + 1}" if found.specific or len(self.poses) == 1 else "each placed input"
        return Refusal(f"with {against}, {found.reason}", found.specific, found.mirrored)

    def reason(self, index: int) -> str | None:
        """The words of `refusal`."""
        refusal = self.refusal(index)
        return refusal.reason if refusal else None


def register(
    parts: Sequence[Part],
    graphs: Sequence[SceneGraph],
    starts: Sequence[Similarity | None] | None = None,
    options: PairOptions = PAIR,
    full_graphs: Callable[[list[Part]], list[SceneGraph]] | None = None,
) -> Layout:
    """`starts` are rough `world_from_part`, where the world is the first part's frame unless that has one too.

    Quick graphs, which hold only keypoints, are replaced by `full_graphs` wherever they do not place a splat.
    """
    given = [*(starts or [None] * len(parts))]
    given[0] = given[0] or Similarity()
    graphs = list(graphs)
    quick = {index for index, graph in enumerate(graphs) if not len(graph.objects) + len(graph.patches)}
    if options.ablation.nodes == "objects":
        quick.clear()
    pairing = Pairing(graphs, [index for index, start in enumerate(given) if start])
    pairs: dict[Indices, Registration | Refusal] = {}

    def register_pair(indices: Indices) -> Registration | Refusal:
        one, other = (given[index] for index in indices)
        pair = Pair(parts[indices[0]], parts[indices[1]], (graphs[indices[0]], graphs[indices[1]]), options)
        return pair.register_cached(one and other and one.inverse() @ other, quick=not quick.isdisjoint(indices))

    def register_batch(batch: list[Indices]) -> None:
        pairs.update(zip(batch, ranks.shared_out(batch, register_pair, "Comparing"), strict=True))
        pairing.joined.update(*(pair for pair in batch if isinstance(pairs[pair], Registration)))

    for batch in track(iter(lambda: pairing.take(ranks.count()), []), "Registering pairs"):
        register_batch(batch)
        unjoined = [pair for pair in batch if quick.intersection(pair) and not pairing.joined.issuperset(pair)]
        doubtful = [pair for pair in unjoined if not getattr(pairs[pair], "mirrored", False)]
        if doubtful and full_graphs:
            lacking = sorted(quick.intersection(itertools.chain(*doubtful)))
            for index, graph in zip(lacking, full_graphs([parts[index] for index in lacking]), strict=True):
                graphs[index] = graph
            quick.difference_update(lacking)
            register_batch(doubtful)

    found = {pair: result for pair, result in pairs.items() if isinstance(result, Registration)}
    edges = [_edge(pair, result, all(given[index] for index in pair)) for pair, result in found.items()]
    poses, kept = pose_graph.solve(edges, options.rigid)
    poses = dict(sorted(poses.items()))
    gains = _exposure_gains(kept, found, len(parts))
    used = [(edge.fixed, edge.moving) for edge in kept]
    return Layout(poses, {index: gains[index] for index in poses}, dict(sorted(pairs.items())), used, graphs)


def _edge(pair: Indices, found: Registration, started: bool) -> pose_graph.Edge:
    weight = found.agreement.ncc**2 * found.agreement.coverage * (_GIVEN if started else 1)
    return pose_graph.Edge(*pair, found.fixed_from_moving, weight, found.agreement.points)


def _exposure_gains(edges: Sequence[pose_graph.Edge], found: dict[Indices, Registration], count: int) -> Vectors:
    """Each part's gains (count, 3), by least squares over the edges' log gains."""
    links = np.zeros((len(edges), count))
    log_gains = np.zeros((len(edges), 3))
    for row, edge in enumerate(edges):
        links[row, [edge.moving, edge.fixed]] = edge.weight, -edge.weight
        log_gains[row] = edge.weight * np.log(found[edge.fixed, edge.moving].agreement.gain)
    return np.exp(np.vstack([np.zeros(3), np.linalg.lstsq(links[:, 1:], log_gains, rcond=None)[0]]))
