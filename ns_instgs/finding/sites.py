"""The surroundings of one copy, and what they say about where the object ends."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial import KDTree

from ns_instgs.finding.point_cloud import PointCloud
from ns_instgs.finding.scene import SearchScene
from ns_instgs.finding.segmentation import soft_counts
from ns_instgs.finding.supports import Plane, fitted_plane, large_planes
from ns_splat.scene.similarity import Similarity, Vectors

Flags = NDArray[np.bool_]

_SHELL = 1.5  # Supports are looked for between the reach and this many times it.


class Site:
    """The free Gaussians within reach of the template at one pose. Places and lengths are in the template's frame."""

    def __init__(self, scene: SearchScene, template: PointCloud, pose: Similarity, free: Flags) -> None:
        self.scene = scene
        self.template = template
        self.pose = pose
        self.options = scene.thresholds.completion
        reach = self.options.reach * template.radius
        outer = pose.scale * (np.linalg.norm(template.points - template.centre, axis=1).max() + _SHELL * reach)
        rows = np.array(scene.everything.query_ball_point(pose.apply(template.centre), outer), np.int64)
        places = pose.inverse().apply(scene.means[rows])
        gaps = template.tree.query(places, eps=0.2, distance_upper_bound=_SHELL * reach)[0]
        near = (gaps < reach) & free[rows]
        shell = (gaps >= reach) & np.isfinite(gaps)
        self.rows = rows[near]
        self.places = places[near]
        self.gaps = gaps[near]
        """Each row's distance from the template."""
        self.arms = _long_axes(scene.axes[self.rows]) @ pose.rotation / pose.scale
        self.breadths = np.linalg.norm(self.arms[:, 0], axis=1)
        self.photos = scene.best_photos(rows[gaps < 1.5 * template.tolerance], self.options.views)
        self.supports = self._supports(places[shell], scene.weights[rows[shell]]) if self.photos else []
        self.clear = self.clearance(self.places) > self.breadths
        """The rows that are surely no part of a support. A Gaussian's place is as uncertain as it is broad."""

    @property
    def is_embedded(self) -> bool:
        """Whether most of the object lies in a support or behind it."""
        return bool(np.median(self.clearance(self.template.points[:200])) < self.template.tolerance)

    def votes(self) -> NDArray[np.float32]:
        """Each row's vote, which is its gradient for the masks of this copy, and its confidence. Both saturate."""
        scene = self.scene
        core = self.gaps < 1.5 * self.template.tolerance
        masks = scene.inside[:, self.rows]
        own = np.flatnonzero(soft_counts(masks[:, core]) > self.options.min_inside * scene.mask_sizes)
        seen = scene.seen[:, self.rows].toarray()
        inside = np.zeros_like(seen)
        for photo, mask in zip(scene.masks.photos[own], masks[own].toarray(), strict=True):
            inside[photo] = np.maximum(inside[photo], mask)
        whole = inside @ core > self.options.min_covered * (seen @ core)
        seen = seen[whole].sum(axis=0)
        gradient = scene.masks.gradient_of(inside[whole].sum(axis=0), seen)
        return np.stack([gradient, seen]) / (seen + self.options.half_vote)

    def evidence(self, places: Vectors) -> tuple[Flags, Flags]:
        """Where this copy has a surface, and where it has none. A place that is hidden has neither."""
        tree = KDTree(self._outlines(self.scene.shown[self.rows] & self.clear), balanced_tree=False)
        present = np.isfinite(tree.query(places, distance_upper_bound=1.5 * self.template.tolerance)[0])
        absent = ~present & (self.clearance(places) < 0)
        unknown = ~present & ~absent
        absent[unknown] = self._seen_through(places[unknown])
        return present, absent

    def foreign(self, objects: sparse.csc_array, repeating: Flags) -> Flags:
        """Which rows are in a tracked object that lies apart from the template, and goes on where nothing repeats.

        The table beside each chair is one: its edge repeats, and may touch the chair.
        """
        near = objects[:, self.rows]
        totals = objects.sum(axis=1)
        core = self.gaps < self.template.tolerance
        own = near @ (repeating & self.clear | core) > self.options.min_inside * totals
        apart = near @ core < self.options.max_touching * np.minimum(totals, self.scene.weights[self.rows[core]].sum())
        return ((apart & ~own) @ near > 0) & ~core

    def with_feet(self, inside: Flags) -> Flags:
        """The rows `inside`, and those at a support that touch them and are more like them than like the support."""
        tolerance = self.template.tolerance
        gaps = KDTree(self._outlines(inside)).query(self.places, distance_upper_bound=2 * tolerance)[0]
        upright = (self.clearance(self.places) > 0) | (self.breadths < tolerance)
        doubtful = ~self.clear & ~inside & np.isfinite(gaps) & upright
        support = ~self.clear & ~inside & ~doubtful & self.scene.shown[self.rows]
        looks = np.hstack([self.places / tolerance, self.scene.colours[self.rows] / self.options.colour_step])
        own_looks = np.hstack([self._outlines(inside) / tolerance, looks[inside, 3:].repeat(5, axis=0)])
        ours = KDTree(own_looks).query(looks[doubtful])[0]
        theirs = KDTree(looks[support]).query(looks[doubtful])[0]
        joined = inside.copy()
        joined[doubtful] = self.options.foot_margin * ours < theirs
        return joined

    def _outlines(self, some: Flags) -> Vectors:
        """Five points of each of these rows: its centre and the ends of its long axes. Plain parts have few centres."""
        centres = self.places[some, None]
        return np.hstack([centres, centres + self.arms[some], centres - self.arms[some]]).reshape(-1, 3)

    def _supports(self, shell: Vectors, weights: NDArray[np.float32]) -> list[Plane]:
        """The large planes out of reach that bound the object and go on up to it, unlike a table top beside it."""
        template = self.template
        eye = self.pose.inverse().apply(self.photos[0].camera.centre)
        planes = list(large_planes(shell, weights, eye, template.tolerance, self.options.min_support))
        if template.extents[0] < self.options.max_flatness * template.extents[1]:
            # A plain wall has too few Gaussians to be found, but a window shows where it is.
            planes.append(fitted_plane(template.points, eye))
        points = template.points[:100]
        bounding = (plane for plane in planes if np.quantile(plane.heights(points), 0.1) > -template.radius / 2)
        return [plane for plane in bounding if self._seen_through(plane.ring_around(points)).mean() < 0.5]

    def clearance(self, places: Vectors) -> Vectors:
        """How far the places lie in front of the nearest support. It is negative in one and behind it."""
        heights = [plane.heights(places) - plane.thickness for plane in self.supports]
        return np.min([np.full(len(places), np.inf), *heights], axis=0)

    def _seen_through(self, places: Vectors) -> Flags:
        margin = 2 * self.template.tolerance * self.pose.scale
        return self.scene.seen_through(self.pose.apply(places), self.photos, margin)


def _long_axes(axes: np.ndarray) -> np.ndarray:
    """Of each Gaussian's three axes, which are columns, the middle one and the longest as rows."""
    order = np.argsort(np.square(axes).sum(axis=1), axis=1)
    return np.take_along_axis(axes.swapaxes(1, 2), order[:, 1:, None], axis=1)
