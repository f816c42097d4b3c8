"""Where further copies would stand, if those known stand in rows or grids."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ns_instgs.finding.shapes import Shape
from ns_splat.scene.similarity import Similarity

_NEIGHBOURS = 5
_PARALLEL = 1 + 2 * np.cos(np.radians(15))  # The trace of the largest turn between copies that face one way.


def continuations(poses: list[Similarity], template: Shape) -> list[Similarity]:
    """Each copy, moved by the steps between its neighbours and halfway to them. Places named most often come first."""
    centres = np.array([pose.apply(template.centre) for pose in poses])
    places, sources = [], []
    for index, near in enumerate(KDTree(centres).query(centres, min(_NEIGHBOURS + 1, len(poses)))[1]):
        row = centres[[other for other in near if np.vdot(poses[other].rotation, poses[index].rotation) > _PARALLEL]]
        steps = np.vstack([(row[:, None] - row).reshape(-1, 3), (row - centres[index]) / 2])
        places.append(centres[index] + steps)
        sources += [index] * len(steps)
    spots, guesses = np.vstack(places), []
    tree, open_ = KDTree(spots), KDTree(centres).query(spots)[0] > template.radius
    around = tree.query_ball_point(spots, 0.3 * template.radius)
    for index in sorted(range(len(spots)), key=lambda index: -len(around[index])):
        if open_[index]:
            open_[around[index]] = False
            pose, step = poses[sources[index]], spots[around[index]].mean(axis=0) - centres[sources[index]]
            guesses.append(replace(pose, translation=pose.translation + step))
    return guesses
