"""Keypoints of a splat's renders as nodes, for places that have few objects or many equal ones."""

from collections.abc import Sequence

import numpy as np

from ns_graphreg.rgbd import Rgbd
from ns_graphreg.scene_graph.nodes import Nodes
from ns_graphreg.thresholds import GraphOptions
from ns_splat.progress import track
from ns_splat.scene.rendering import as_bytes
from ns_splat.vision.keypoints import keypoints

_RING = np.exp(2j * np.pi * np.arange(12) / 12)


def find_keypoints(views: Sequence[Rgbd], options: GraphOptions) -> Nodes:
    count = min(options.keypoints_per_view, options.keypoints // max(1, len(views)))
    found = [_lifted(view, count, options) for view in track(views, "Finding keypoints")]
    return Nodes.joined([Nodes.none(128), *found])


def _lifted(view: Rgbd, count: int, options: GraphOptions) -> Nodes:
    """The strongest SIFT keypoints of a view, in 3D. Their directions are that of the edge, and the normal."""
    view = view.shrunk(2) if view.solid.numel() > options.halve_above else view
    found = keypoints(as_bytes(view.rgb), 0, view.solid.numpy(force=True))
    positions = view.points(found.pixels)
    depths = view.camera.project(positions)[1]
    # The surface's slope comes from a ring around the keypoint. It starts along the edge, which foreshortening keeps.
    ring = (1j * np.exp(1j * found.angles) * np.maximum(1.5 * found.sizes, 8))[:, None] * _RING
    pixels = found.pixels[:, None] + np.stack([ring.real, ring.imag], axis=2)
    around = view.points(pixels.reshape(-1, 2)).reshape(len(pixels), len(_RING), 3) - positions[:, None]
    along, across = (np.einsum("nkc,k->nc", around, weights) for weights in (_RING.real, _RING.imag))
    directions = np.stack([along, np.cross(across, along)], axis=1)
    with np.errstate(invalid="ignore"):
        directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    sizes = found.sizes * depths / view.camera.fx
    nodes = Nodes(positions, sizes, options.depth_error * depths + 0.2 * sizes, directions, found.descriptors)
    usable = np.flatnonzero(np.isfinite(directions).all(axis=(1, 2)))
    return nodes[usable[np.argsort(-(found.strengths * found.sizes)[usable])[:count]]]
