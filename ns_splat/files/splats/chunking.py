"""Sorts Gaussians into the chunks of a compressed PLY, so that no chunk that matters spans a wide gap.

A chunk's positions are rounded to a thousandth of its extent. One that held both a wall and the sky, or parts of two
distant sites, would scatter its Gaussians.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.splats import packing
from ns_splat.scene.extent import FAR, bounding_sphere, distances_from, sample
from ns_splat.scene.gaussians import Gaussians

CHUNK = 256
_GAP = 4  # Sites are apart if the gap between them is this many times as wide as they are together.
_NEGLIGIBLE = 1e-4  # of a group's opacity times area

Rows = NDArray[np.intp]


def chunked_order(gaussians: Gaussians[np.ndarray]) -> tuple[np.ndarray, NDArray[np.bool_]]:
    """Row numbers in the order to write them, and which of those only pad a chunk and must be made invisible.

    Each group but the last must fill whole chunks. It gives up its least visible Gaussians to that end, which go
    among the last group. Where even those would be missed, it is padded instead.
    """
    groups = _groups(gaussians.means)
    if len(groups) == 1:
        return packing.spatial_order(gaussians.means), np.zeros(len(gaussians), bool)
    parts = []
    spare = []
    for group in groups[:-1]:
        rows = _sorted(gaussians, group)
        if (places := _dispensable(gaussians, rows, len(rows) % CHUNK)) is not None:
            spare.append(rows[places])
            rows = np.delete(rows, places)
        parts += [rows, rows[-1:].repeat(-len(rows) % CHUNK)]
    order = np.concatenate([*parts, *spare, _sorted(gaussians, groups[-1])])
    return order, np.append(False, order[1:] == order[:-1])


def _dispensable(gaussians: Gaussians[np.ndarray], rows: Rows, count: int) -> Rows | None:
    """The places in `rows` of that many Gaussians that add next to nothing to the picture, if there are any."""
    places = sample(np.arange(len(rows)), 50_000)
    areas = np.exp(2 * gaussians.log_scales[rows[places]].max(axis=1).astype(np.float64))
    visibility = areas * packing.opacities(gaussians.logit_opacities[rows[places]].clip(-30))
    order = visibility.argsort()
    total = len(rows) * visibility.clip(max=visibility[order[len(order) * 9 // 10]]).mean()
    return places[order[:count]] if visibility[order[:count]].sum() < _NEGLIGIBLE * total else None


def _sorted(gaussians: Gaussians[np.ndarray], rows: Rows) -> Rows:
    return rows.take(packing.spatial_order(gaussians.means.take(rows, axis=0)))


def _groups(means: np.ndarray) -> list[Rows]:
    """The rows of each site, and last those of the far background."""
    everything = np.arange(len(means))
    sites = []
    background = []
    pending = [everything]
    while pending:
        rows = pending.pop()
        points = means if rows is everything else means.take(rows, axis=0)
        if (beyond := _beyond_gap(points)) is not None:
            pending += [rows[beyond], rows[~beyond]]
            continue
        centre, radius = bounding_sphere(points)
        far = distances_from(centre, points) > FAR * radius
        sites.append(rows[~far] if far.any() else rows)
        background.append(rows[far])
    return [*sites, *filter(len, [np.concatenate(background)])]


def _beyond_gap(points: np.ndarray) -> NDArray[np.bool_] | None:
    """Which points lie past the wide, almost empty stretch between two sites, if an axis has one."""
    if len(points) < CHUNK // 4:
        return None
    knots = np.quantile(sample(points).astype(np.float64), np.linspace(0.04, 0.96, 47), axis=0, method="lower")
    gaps = knots[3:] - knots[:-3]  # Each may hold a few strays, or a sky.
    index, axis = np.unravel_index(gaps.argmax(), gaps.shape)
    low, high = knots[[index, index + 3], axis]
    widths = len(knots) * np.median(np.diff(knots, axis=0), axis=0)  # of all sites together, without the gaps
    if high - low <= _GAP * widths.max():
        return None
    beyond = points[:, axis] > np.float64((low + high) / 2)
    return beyond if 0 < np.count_nonzero(beyond) < len(points) else None
