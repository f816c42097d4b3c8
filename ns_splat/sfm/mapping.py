"""From verified matches to COLMAP models."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial.transform import Rotation

from ns_splat.progress import working
from ns_splat.sfm.options import SfmOptions
from ns_splat.sfm.pairs import Pair
from ns_splat.sfm.photos import PlainPhoto

MIN_PHOTOS = 3
"""Two photos fit almost any lens."""


def map_photos(database: Path, images: Path, photos: Sequence[PlainPhoto], options: SfmOptions) -> list[Any]:
    """The `pycolmap.Reconstruction`s that the photos fall into. They are written beside the database."""
    import pycolmap
    import torch

    output = database.parent / "models"
    count = len(photos)
    common = {"min_model_size": MIN_PHOTOS, "num_threads": torch.get_num_threads(), "random_seed": options.seed}
    if count <= options.max_incremental:
        with working("Mapping", count) as stage:

            def advance() -> None:
                stage.done = min(stage.done + 1, count)

            settings = pycolmap.IncrementalPipelineOptions(**common)
            return list(pycolmap.incremental_mapping(database, images, output, settings, "", None, advance).values())
    with working("Calibrating lenses"):
        pycolmap.calibrate_view_graph(database, pycolmap.ViewGraphCalibrationOptions(random_seed=options.seed))
        _drop_false_pairs(database, options)
    with working("Mapping"):
        return list(
            pycolmap.global_mapping(database, images, output, pycolmap.GlobalPipelineOptions(**common)).values()
        )


def _drop_false_pairs(database: Path, options: SfmOptions) -> None:
    import pycolmap

    with pycolmap.Database.open(database) as store:
        stored = zip(*store.read_two_view_geometries(), strict=True)
        posed = {pycolmap.pair_id_to_image_pair(number): each for number, each in stored if each.cam2_from_cam1}
        if not posed:
            return
        rotations = Rotation.from_matrix([each.cam2_from_cam1.rotation.matrix() for each in posed.values()])
        inliers = np.array([len(each.inlier_matches) for each in posed.values()])
        for pair, degrees in zip(posed, disagreements(list(posed), rotations, inliers), strict=True):
            if degrees > options.max_disagreement:
                store.delete_two_view_geometry(*pair)


def disagreements(pairs: list[Pair], second_from_first: Rotation, inliers: np.ndarray) -> np.ndarray:
    """Degrees between each pair's rotation and the one that is chained along the strongest pairs.

    Equal windows on two sides of a building match each other, and many such pairs agree among themselves. But the
    walk between them, which the maximum spanning tree follows, has turned a corner.
    """
    firsts, seconds = np.array(pairs).T
    size = seconds.max() + 1
    tree = minimum_spanning_tree(coo_array((1 / (1 + inliers), (firsts, seconds)), (size, size)))
    relative = dict(zip(pairs, second_from_first.as_matrix(), strict=True))
    relative |= {(second, first): rotation.T for (first, second), rotation in relative.items()}
    chained = np.full((size, 3, 3), np.nan)
    for root in range(size):
        if np.isnan(chained[root, 0, 0]):
            order, parents = breadth_first_order(tree, root, directed=False)
            chained[root] = np.eye(3)
            for node in order[1:]:
                chained[node] = relative[parents[node], node] @ chained[parents[node]]
    expected = Rotation.from_matrix(chained[seconds] @ chained[firsts].transpose(0, 2, 1))
    return np.degrees((expected.inv() * second_from_first).magnitude())


def parallax(model: Any) -> float:
    """At the model's median point, the widest angle in degrees between the first ray that sees it and another."""
    centres = {number: model.image(number).projection_center() for number in model.reg_image_ids()}
    angles = []
    for point in list(model.points3D.values())[:: 1 + model.num_points3D() // 1000]:
        rays = np.array([centres[element.image_id] for element in point.track.elements]) - point.xyz
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        angles.append(np.degrees(np.arccos((rays @ rays[0]).min().clip(-1, 1))))
    return float(np.median(angles)) if angles else 0.0
