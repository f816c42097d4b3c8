"""The poses that two scene graphs propose, and ICP on the Gaussians' centres."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from ns_graphreg.matching.candidates import Matches, match_descriptors, match_objects
from ns_graphreg.matching.cliques import CliqueSearch, Hypothesis
from ns_graphreg.parts import Part
from ns_graphreg.scene_graph.nodes import Nodes, SceneGraph
from ns_graphreg.scene_graph.patches import LADDER
from ns_graphreg.thresholds import PairOptions
from ns_splat.align.icp import icp
from ns_splat.scene.extent import sample
from ns_splat.scene.similarity import Similarity

_MAX_GROWTH = 1.25  # With a free scale, ICP can lower its error by shrinking a splat to a point.


def match_nodes(fixed: SceneGraph, moving: SceneGraph, device: torch.device, options: PairOptions) -> Matches:
    """The candidate matches of two graphs' objects and keypoints."""
    objects = match_objects(fixed.objects, moving.objects, options.ablation.hops, options.matching)
    return objects + match_descriptors(fixed.keypoints, moving.keypoints, device, options.matching)


def find_cliques(
    matches: Matches, patches: Callable[[], list[Nodes]], device: torch.device, options: PairOptions
) -> Iterator[list[Hypothesis]]:
    """Batches of hypotheses. The first usually holds the answer, and the others are computed only if asked for.

    `patches` gives those of the fixed splat and those of the moving one.
    """
    objects = CliqueSearch(matches[matches.of_objects], options)
    tried = objects.best(2)
    yield ([] if matches.of_objects.all() else CliqueSearch(matches, options).best(5)) + tried
    yield [one for one in objects.best(12) if one not in tried]  # Equal chairs give many cliques.
    fixed, moving = patches()
    many = CliqueSearch(match_descriptors(fixed, moving, device, options.matching), options).best(30)
    yield [replace(one, icp_reaches=(1.5, 0.7, 0.7, 0.3)) for one in _rank_by_patches(fixed, moving, many)[:5]]


def after_icp(fixed: Part, moving: Part, hypothesis: Hypothesis, rigid: bool) -> Similarity:
    """The hypothesis's pose after ICP. A long reach holds the scale, or the splat would shrink into the overlap."""
    pose = hypothesis.fixed_from_moving
    tolerance = float(np.median(hypothesis.inliers.fixed.tolerances))
    for reach in hypothesis.icp_reaches:
        pose = align_centres(fixed, moving, pose, reach * tolerance, rigid or reach > 1)
    return pose


def align_centres(fixed: Part, moving: Part, pose: Similarity, reach: float, rigid: bool) -> Similarity:
    """ICP from `pose`, pairing the centres that are at most `reach` apart in the fixed part's units."""
    (found,) = icp(sample(moving.centres.data, 4000), fixed.centres, [pose], [reach] * 15, rigid)
    return found if 1 / _MAX_GROWTH < found.scale / pose.scale < _MAX_GROWTH else pose


def _rank_by_patches(fixed: Nodes, moving: Nodes, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    """Those first that put like patches together throughout. Any two smooth surfaces give a large clique."""
    rungs = [fixed[fixed.sizes == size] for size in np.unique(fixed.sizes)]
    trees = [KDTree(rung.positions) for rung in rungs]
    some = moving[:: 1 + len(moving) // 2000]

    def score(hypothesis: Hypothesis) -> float:
        """The correlation of the descriptors that meet, and a little for their number."""
        pose = hypothesis.fixed_from_moving
        pairs = []
        for rung, tree in zip(rungs, trees, strict=True):
            asked = some[np.abs(np.log(some.sizes * pose.scale / rung.sizes[0])) <= -np.log(LADDER) / 2]
            gaps, rows = tree.query(pose.apply(asked.positions), distance_upper_bound=1.5 * rung.sizes[0])
            near = np.isfinite(gaps)
            pairs.append([rung.descriptors[rows[near]], asked.descriptors[near]])
        both = np.concatenate(pairs, axis=1)
        if both.shape[1] < 2:
            return 0.0
        both -= both.mean(axis=1, keepdims=True)
        return float(2 * np.sum(both[0] * both[1]) / (np.square(both).sum() + 1e-12) * both.shape[1] ** 0.25)

    return sorted(hypotheses, key=score, reverse=True)
