"""Keypoints of a splat's renders as nodes, for places that have few objects or many equal ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ns_graphreg.nodes import Nodes
from ns_graphreg.parts import Sight
from ns_splat.progress import track
from ns_splat.scene.rendering import as_bytes
from ns_splat.vision.keypoints import keypoints

_TOTAL, _MOST_PER_VIEW = 14_000, 2000
_HALVED = 100_000  # pixels, above which a render is halved
_DEPTH_ERROR = 0.01  # of the depth
_RING = np.exp(2j * np.pi * np.arange(12) / 12)


def find_landmarks(sights: Sequence[Sight]) -> Nodes:
    count = min(_MOST_PER_VIEW, _TOTAL // max(1, len(sights)))
    return Nodes.joined([Nodes.none(128), *(_lifted(sight, count) for sight in track(sights, "Finding keypoints"))])


def _lifted(sight: Sight, count: int) -> Nodes:
    # SIFT doubles a picture, and the finest detail of a render is that of its Gaussians, which no other splat shares.
    sight = sight.shrunk(2) if sight.solid.numel() > _HALVED else sight
    found = keypoints(as_bytes(sight.rgb), 0, sight.solid.numpy(force=True))
    positions = sight.points(found.pixels)
    depths = sight.camera.project(positions)[1]
    # The surface's slope comes from a ring around the keypoint. It starts along the edge, which foreshortening keeps.
    ring = (1j * np.exp(1j * found.angles) * np.maximum(1.5 * found.sizes, 8))[:, None] * _RING
    pixels = found.pixels[:, None] + np.stack([ring.real, ring.imag], axis=2)
    around = sight.points(pixels.reshape(-1, 2)).reshape(len(pixels), len(_RING), 3) - positions[:, None]
    along, across = (np.einsum("nkc,k->nc", around, weights) for weights in (_RING.real, _RING.imag))
    directions = np.stack([along, np.cross(across, along)], axis=1)
    with np.errstate(invalid="ignore"):
        directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    sizes = found.sizes * depths / sight.camera.fx
    nodes = Nodes(positions, sizes, _DEPTH_ERROR * depths + 0.2 * sizes, directions, found.descriptors)
    usable = np.flatnonzero(np.isfinite(directions).all(axis=(1, 2)))
    return nodes[usable[np.argsort(-(found.strengths * found.sizes)[usable])[:count]]]
