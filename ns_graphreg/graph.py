"""A splat's scene graph."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ns_graphreg.landmarks import find_landmarks
from ns_graphreg.nodes import Nodes
from ns_graphreg.objects import Embedder, find_objects
from ns_graphreg.parts import Part
from ns_graphreg.shapes import find_shapes
from ns_splat.files.cache import cached
from ns_splat.scene.extent import sample
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.vision.loading import fingerprint
from ns_splat.vision.sam import Sam

_SEGMENTED_VIEWS = 12
_NEIGHBOURS = 3
_DRAWN = 150


@dataclass(frozen=True, eq=False)
class SceneGraph:
    objects: Nodes
    landmarks: Nodes
    shapes: Nodes

    @property
    def outline(self) -> NDArray[np.float64]:
        """The positions of the nodes to draw: its objects, or without them a few of its keypoints."""
        return self.objects.positions if len(self.objects) else sample(self.landmarks.positions, _DRAWN)


def adjacency(positions: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Each node is linked to its nearest few, which no choice of units changes."""
    ranks = cdist(positions, positions).argsort(axis=1).argsort(axis=1)
    linked = (ranks > 0) & (ranks <= _NEIGHBOURS)
    return linked | linked.T


def quick_graph(part: Part) -> SceneGraph:
    """Of its renders' keypoints alone, which are enough for most splats."""
    found = cached("landmarks-5", [part.gaussians, part.cameras], lambda: vars(find_landmarks(part.sights)))
    return SceneGraph(Nodes.none(), Nodes(**found), Nodes.none())


def build_graph(part: Part, models: tuple[Sam, Embedder] | None, with_landmarks: bool = True) -> SceneGraph:
    """From the cache, if the splat, its cameras and the models are the same. Without `models` it has no objects."""
    objects = landmarks = shapes = Nodes.none()
    inputs = [part.gaussians, part.cameras]
    if models is not None:
        sights = evenly_spaced(part.sights, _SEGMENTED_VIEWS) if part.photos else part.sights[:_SEGMENTED_VIEWS]
        settings = [part.gaussians.means.device.type, *(fingerprint(model.name) for model in models)]
        found = cached("objects-4", [inputs, settings], lambda: vars(find_objects(part.gaussians, sights, *models)))
        objects = Nodes(**found)
    if with_landmarks:
        landmarks = quick_graph(part).landmarks
        shapes = Nodes(**cached("shapes-3", inputs, lambda: vars(find_shapes(part.small_sights))))
    return SceneGraph(objects, landmarks, shapes)
