"""A smooth deformation of space: a few nodes, each with a similarity, blended by distance (an embedded deformation)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ns_splat.align.closed_form import fit_similarity
from ns_splat.align.gauss_newton import NormalEquations, Pivot
from ns_splat.scene.blocks import allocate, blocks
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity, Vectors

_NEIGHBOURS = 5  # Nodes that each node is tied to.
_LOOSENESS = (4, 2, 1)  # The scale of Cauchy's loss in each iteration, in standard deviations.


@dataclass(frozen=True, eq=False)
class PointMatches:
    """Points that should coincide, each more surely in some directions than in others."""

    source: Vectors
    target: Vectors
    whitening: Vectors
    """(n, 3, 3): the matrix that turns a match's gap into standard deviations."""

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Any) -> PointMatches:
        return PointMatches(self.source[rows], self.target[rows], self.whitening[rows])

    @staticmethod
    def joined(groups: list[PointMatches]) -> PointMatches:
        columns = zip(*((group.source, group.target, group.whitening) for group in groups), strict=True)
        return PointMatches(*map(np.concatenate, columns))

    def residuals(self, moved: Vectors) -> Vectors:
        """The gaps (n, 3), in standard deviations, once the source points lie at `moved`."""
        return np.einsum("nij,nj->ni", self.whitening, moved - self.target)


@dataclass(frozen=True, eq=False)
class Deformation:
    """Maps a source frame into a target frame. With one node it is a similarity."""

    nodes: Vectors
    """(k, 3), in the source frame."""
    poses: tuple[Similarity, ...]
    """`target_from_source` around each node."""
    spacing: float
    """The distance over which one node gives way to the next, in the source's units."""

    @staticmethod
    def over(points: Vectors, count: int, target_from_source: Similarity) -> Deformation:
        """That similarity, with `count` nodes that are spread over the points by farthest-point sampling."""
        nodes = [np.median(points, axis=0)]
        distances = np.linalg.norm(points - nodes[0], axis=1)
        while len(nodes) < count and distances.max() > 0:
            nodes.append(points[distances.argmax()])
            distances = np.minimum(distances, np.linalg.norm(points - nodes[-1], axis=1))
        return Deformation(np.stack(nodes), (target_from_source,) * len(nodes), float(distances.max()) or 1.0)

    def weights(self, points: Vectors) -> Vectors:
        """Each node's share (n, k) of each point. Far away the shares become equal, so that a sky does not tear."""
        closeness = (1 + cdist(points, self.nodes, "sqeuclidean") / (1.5 * self.spacing) ** 2) ** -4
        return closeness / closeness.sum(axis=1, keepdims=True)

    def apply(self, points: Vectors) -> Vectors:
        """Maps points of shape (n, 3)."""
        matrices = self.weights(points) @ np.stack([pose.matrix[:3].ravel() for pose in self.poses])
        matrices = matrices.reshape(-1, 3, 4)
        return np.einsum("nij,nj->ni", matrices[..., :3], points) + matrices[..., 3]

    def around(self, points: Vectors) -> Similarity:
        """The similarity that is nearest to the deformation at these source points."""
        corners = np.median(points, axis=0) + 0.1 * self.spacing * np.eye(3)  # The points may lie on a line.
        points = np.vstack([points, corners])
        return fit_similarity(points, self.apply(points))

    def fitted(
        self, matches: PointMatches, bodies: Sequence[PointMatches], stiffness: float, rigid: bool = False
    ) -> Deformation:
        """The deformation that best joins the matches under Cauchy's loss, by Gauss-Newton from this one.

        Each of the `bodies` is a set of source points that should keep its shape, such as those that one photo shows.
        Their whitening is in the source frame. With those of photos, this is a bundle adjustment whose cameras have
        been eliminated. Neighbouring nodes that disagree by `1 / stiffness` of their distance cost as much as one
        standard deviation, so nodes without matches follow as one body. With `rigid`, every node keeps its scale.
        """
        current = self
        for looseness in _LOOSENESS:
            moved = current.apply(matches.source)
            pivot = Pivot(moved.mean(axis=0), self.spacing * self.poses[0].scale)
            residuals = matches.residuals(moved)
            trust = 1 / (1 + np.square(residuals / looseness).sum(axis=1))
            jacobian = self._by_nodes(matches.source, matches.whitening @ pivot.jacobian(moved))
            equations = NormalEquations.of(jacobian, residuals, trust[:, None]) + stiffness**2 * current._ties(pivot)
            for body in bodies:
                equations += current._strain(body, pivot)
            if rigid:
                equations.hessian[6::7] = equations.hessian[:, 6::7] = equations.gradient[6::7] = 0
            steps = equations.solve(damping=1e-9, max_step=0.5).reshape(-1, 7)
            poses = (pivot.update(step) @ pose for step, pose in zip(steps, current.poses, strict=True))
            current = replace(current, poses=tuple(poses))
        return current

    def carry_gaussians(self, gaussians: Gaussians[np.ndarray]) -> Gaussians[np.ndarray]:
        """The Gaussians in the target frame. Each turns and grows as its nearest node does."""
        nearest = KDTree(self.nodes - gaussians.origin).query(gaussians.means)[1]
        origin = gaussians[:: 1 + len(gaussians) // 10_000].transformed(self.poses[0]).origin
        carried = allocate(len(gaussians), gaussians.sh_degree)
        for node, pose in enumerate(self.poses):
            rows = np.flatnonzero(nearest == node)
            for name, values in gaussians[rows].transformed(pose).parameters().items() if len(rows) else ():
                getattr(carried, name)[rows] = values
        for block in blocks(len(gaussians)):
            carried.means[block] = self.apply(gaussians.means[block] + gaussians.origin) - origin
        return replace(carried, origin=origin, antialiased=gaussians.antialiased)

    def carry_camera(self, camera: Camera, seen: Vectors) -> Camera:
        """The camera in the target frame that keeps the source points which it has `seen` nearest to their pixels."""
        import cv2

        carried = camera.transformed(self.around(seen if len(seen) else camera.centre[None]))
        if len(seen) < 12:
            return carried
        local = carried.camera_from_world.apply(self.apply(seen))
        unit = float(np.median(local[:, 2]))
        rays = camera.rays(camera.project(seen)[0])[:, :2].copy()
        turn, shift = cv2.solvePnPRefineLM(local / unit, rays, np.eye(3), np.zeros(4), *np.zeros((2, 3, 1)))
        update = Similarity(np.asarray(cv2.Rodrigues(turn)[0], float), unit * np.ravel(shift).astype(float))
        return replace(carried, camera_from_world=update @ carried.camera_from_world)

    def _by_nodes(self, points: Vectors, by_step: Vectors) -> Vectors:
        """Derivatives (n, 3, 7k) by the steps of all nodes, from those (n, 3, 7) by one step of the whole."""
        return (by_step[:, :, None] * self.weights(points)[:, None, :, None]).reshape(len(points), 3, -1)

    def _strain(self, body: PointMatches, pivot: Pivot) -> NormalEquations:
        """The cost of the part of a body's move that no similarity explains."""
        moved = self.apply(body.source)
        source_from_target = self.around(body.source).inverse()
        by_step = body.whitening @ source_from_target.matrix[:3, :3] @ pivot.jacobian(moved)
        rows = np.dstack([self._by_nodes(body.source, by_step), body.residuals(source_from_target.apply(moved))])
        rows = rows.reshape(3 * len(body), -1)
        rigid_moves = np.linalg.qr(by_step.reshape(-1, 7))[0]
        rows -= rigid_moves @ (rigid_moves.T @ rows)
        return NormalEquations.of(rows[:, :-1], rows[:, -1])

    def _ties(self, pivot: Pivot) -> NormalEquations:
        """The cost of neighbouring nodes that put each other's surroundings in different places."""
        count = len(self.nodes)
        total = NormalEquations(np.zeros((7 * count, 7 * count)), np.zeros(7 * count))
        distances = cdist(self.nodes, self.nodes)
        around = 0.5 * self.spacing * np.vstack([np.eye(3), -np.eye(3)])
        for first, neighbours in enumerate(distances.argsort(axis=1)[:, 1 : 1 + _NEIGHBOURS]):
            for second in neighbours:
                points = (self.nodes[first] + self.nodes[second]) / 2 + around
                one, other = (self.poses[node].apply(points) for node in (first, second))
                length = distances[first, second] * self.poses[first].scale
                jacobian = np.concatenate([pivot.jacobian(one), -pivot.jacobian(other)], axis=2)
                tie = NormalEquations.of(jacobian / length, (one - other) / length)
                columns = np.concatenate([7 * first + np.arange(7), 7 * second + np.arange(7)])
                total.hessian[np.ix_(columns, columns)] += tie.hessian
                total.gradient[columns] += tie.gradient
        return total
