"""Where further copies would stand, if those known stand in rows or grids."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ns_instgs.finding.point_cloud import PointCloud
from ns_splat.scene.similarity import Similarity

_PARALLEL = 1 + 2 * np.cos(np.radians(15))  # The trace of the largest turn between copies that face one way.


def continuations(poses: list[Similarity], template: PointCloud) -> list[Similarity]:
    """Each pose, moved by the steps between its five neighbours and halfway to them. The commonest come first."""
    centres = np.array([pose.apply(template.centre) for pose in poses])
    places = []
    sources = []
    for index, near in enumerate(KDTree(centres).query(centres, min(6, len(poses)))[1]):
        row = centres[[other for other in near if np.vdot(poses[other].rotation, poses[index].rotation) > _PARALLEL]]
        steps = np.vstack([(row[:, None] - row).reshape(-1, 3), (row - centres[index]) / 2])
        places.append(centres[index] + steps)
        sources += [index] * len(steps)
    spots = np.vstack(places)
    guesses = []
    vacant = KDTree(centres).query(spots)[0] > template.radius
    around = KDTree(spots).query_ball_point(spots, 0.3 * template.radius)
    for index in sorted(range(len(spots)), key=lambda index: -len(around[index])):
        if vacant[index]:
            vacant[around[index]] = False
            pose = poses[sources[index]]
            step = spots[around[index]].mean(axis=0) - centres[sources[index]]
            guesses.append(replace(pose, translation=pose.translation + step))
    return guesses
