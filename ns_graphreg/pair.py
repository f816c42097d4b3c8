"""Steps 2 and 3 for two splats: their graphs propose poses, and rendering decides."""

from dataclasses import dataclass

import numpy as np
import torch

from ns_graphreg.graph import patches_of
from ns_graphreg.matching.hypotheses import after_icp, find_cliques, match_nodes
from ns_graphreg.parts import Part
from ns_graphreg.scene_graph.nodes import Nodes, SceneGraph
from ns_graphreg.thresholds import PAIR, PairOptions
from ns_graphreg.verification.mirror import mirror_fits_better
from ns_graphreg.verification.verdict import Refusal, Registration, from_arrays, to_arrays, verdict
from ns_graphreg.verification.verifier import Verifier
from ns_splat.files.cache import cached
from ns_splat.scene.similarity import Similarity

_MIRRORED = Refusal("it fits best as a mirror image, so one of the two is mirrored", specific=True, mirrored=True)


@dataclass(frozen=True, eq=False)
class Pair:
    fixed: Part
    moving: Part
    graphs: tuple[SceneGraph, SceneGraph]
    options: PairOptions = PAIR

    @torch.inference_mode()
    def register(self, start: Similarity | None = None, quick: bool = False) -> Registration | Refusal:
        """With a `start`, only poses near it count. The graphs of a `quick` try get patches if need be."""
        device = self.fixed.gaussians.means.device
        verifier = Verifier(self.fixed, self.moving, self.options, start and self._allowed(start))
        verifier.screen_priors()
        matches = match_nodes(*self.graphs, device, self.options)

        def patches() -> list[Nodes]:
            return (
                [patches_of(self.fixed), patches_of(self.moving)] if quick else [each.patches for each in self.graphs]
            )

        for hypotheses in find_cliques(matches, patches, device, self.options):
            poses = [after_icp(self.fixed, self.moving, one, self.options.rigid) for one in hypotheses]
            verifier.refine(poses)
            if verifier.decided:
                break
        if start is None and mirror_fits_better(verifier, *self.graphs, matches):
            return _MIRRORED
        return verdict(verifier, matches)

    def register_cached(self, start: Similarity | None, quick: bool) -> Registration | Refusal:
        """`register`, through the cache, so that a run that was cut off does not try this pair again."""
        inputs = [self.fixed.key, self.moving.key, self.graphs, start, quick]
        return from_arrays(cached("pair", inputs, lambda: to_arrays(self.register(start, quick)), self.options))

    def _allowed(self, start: Similarity) -> Similarity:
        """The start, or in a rigid registration the nearest pose without a scale."""
        middle = np.mean(self.moving.probes, axis=0)
        return (
            Similarity(start.rotation, start.apply(middle) - start.rotation @ middle) if self.options.rigid else start
        )
