"""All collections at once: held by the reference, and tied by the surfaces and photos that they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ns_ground.sample import Sample
from ns_ground.sightings import Sightings, newton_step, unit
from ns_splat.align.solving import Vectors, nudge
from ns_splat.files.captures.matching import match
from ns_splat.progress import track
from ns_splat.scene.similarity import Similarity

_NEIGHBOURS, _PARTNERS = 3, 2  # for each collection, and for each photo
_OVERLAP = 0.2
_FACING = 0.5  # SIFT seldom matches across more than 60 degrees.
_NEAR, _FEWEST = 4.0, 15  # tolerances, and the matches within them that tie two photos
_STEPS, _SETTLED = 20, 1e-5
_PROBE = 1e-5  # The nudge of a finite difference. It is large enough for survey coordinates.


@dataclass(frozen=True, eq=False)
class Member:
    world_from_source: Similarity
    sample: Sample
    held: Sightings | None
    """By the reference. Nothing holds one that was placed through its shared photos."""
    length: float
    """How far its cameras look, in the world."""
    fixed: bool = False


@dataclass(frozen=True, eq=False)
class Link:
    first: int
    second: int
    rays: Sightings
    """The first's. Its points are in the second's frame."""
    crossing: Vectors | None = None
    """With these directions (n, 3), the points are the second's cameras, and the rays from there must be crossed."""

    def residuals(self, world_from_first: Similarity, world_from_second: Similarity) -> Vectors:
        first_from_second = world_from_first.inverse() @ world_from_second
        points = first_from_second.apply(self.rays.points)
        if self.crossing is None:
            return replace(self.rays, points=points).residuals(Similarity())
        normals = unit(np.cross(points - self.rays.origins, self.crossing @ first_from_second.rotation.T))
        return (normals * self.rays.rays).sum(axis=1) / self.rays.tolerances


def surface_links(members: Sequence[Member]) -> list[Link]:
    """Of each member with the few that it overlaps most. Matching every two would cost more, and hold no better."""
    partners = {pair: _partners(*(members[at] for at in pair)) for pair in combinations(range(len(members)), 2)}
    ranked = sorted(partners, key=lambda pair: -sum(score for *_, score in partners[pair]))
    chosen = {pair for index in range(len(members)) for pair in [p for p in ranked if index in p][:_NEIGHBOURS]}
    links = (_surface_link(members, *pair, partners[pair]) for pair in track(sorted(chosen), "Tying collections"))
    return list(filter(None, links))


def _partners(ours: Member, theirs: Member) -> list[tuple[int, int, float]]:
    """A photo of each that show the same surface from about the same side, and how nearly."""
    others, found = theirs.sample.placed(theirs.world_from_source), []
    for at, camera in enumerate(ours.sample.placed(ours.world_from_source)):
        seen = np.empty((0, 3)) if ours.held is None else ours.held.points[ours.held.photos == at]
        facing = [other.camera_from_world.rotation[2] @ camera.camera_from_world.rotation[2] for other in others]
        overlaps = np.array([other.sees(seen).sum() / max(1, len(seen)) for other in others])
        scores = overlaps * facing * (overlaps > _OVERLAP) * (np.array(facing) > _FACING)
        # The same photo, or one from the same spot, spans no plane with this one.
        apart = [np.linalg.norm(camera.centre - other.centre) > 0.02 * ours.length for other in others]
        found += [(at, k, scores[k]) for k in np.argsort(-scores)[:_PARTNERS].tolist() if scores[k] and apart[k]]
    return found


def _surface_link(
    members: Sequence[Member], first: int, second: int, partners: Sequence[tuple[int, int, float]]
) -> Link | None:
    """Keypoints that photos of the two have in common. They owe nothing to the reference's depths."""
    ours, theirs = members[first], members[second]
    places = ours.world_from_source, theirs.world_from_source
    parts, crossing = [], []
    for at, partner, _ in partners:
        a, b, other = ours.sample.keypoints[at], theirs.sample.keypoints[partner], theirs.sample.cameras[partner]
        pairs = match(a, b)
        eyes = np.tile(other.centre, (len(pairs), 1))
        rays = Sightings.of(at, ours.sample.cameras[at], a.pixels[pairs[:, 0]], eyes, 1.0)
        directions = unit(other.rays(b.pixels[pairs[:, 1]])) @ other.camera_from_world.rotation
        near = np.abs(Link(first, second, rays, directions).residuals(*places)) < _NEAR
        if near.sum() >= _FEWEST:
            parts.append(rays[near])
            crossing.append(directions[near])
    return Link(first, second, Sightings.joined(parts), np.concatenate(crossing)) if parts else None


def refine_jointly(members: Sequence[Member], links: Sequence[Link]) -> list[Similarity]:
    """Each member's `world_from_source`, by Gauss-Newton steps on Cauchy's loss. Those without links stay."""
    places = [member.world_from_source for member in members]
    pivots = [member.world_from_source.apply(member.sample.eyes).mean(axis=0) for member in members]
    free = sorted({index for link in links for index in (link.first, link.second) if not members[index].fixed})
    columns = dict(zip(free, np.arange(7 * len(free)).reshape(-1, 7), strict=True))
    terms: list[tuple[Callable[..., Vectors], list[int]]] = [(k.residuals, [k.first, k.second]) for k in links]
    terms += [(held.residuals, [index]) for index in free if (held := members[index].held)]
    terms = [term for term in terms if columns.keys() & term[1]]

    def moved(index: int, step: Vectors) -> Similarity:
        return nudge(step, pivots[index], members[index].length) @ places[index]

    def cost() -> float:
        return sum(np.log1p(residuals(*(places[k] for k in among)) ** 2).sum() for residuals, among in terms)

    lowest, best = cost(), [*places]
    for _ in range(_STEPS if free else 0):
        curvature, gradient = np.zeros((7 * len(free), 7 * len(free))), np.zeros(7 * len(free))
        probes = {index: [moved(index, step) for step in _PROBE * np.eye(7)] for index in free}
        for residuals, among in terms:
            own, now = [index for index in among if index in columns], residuals(*(places[k] for k in among)).ravel()
            tried = ([probe if k == index else places[k] for k in among] for index in own for probe in probes[index])
            slopes = np.stack([residuals(*each).ravel() - now for each in tried]) / _PROBE
            weighted, at = slopes / (1 + now**2), np.concatenate([columns[index] for index in own])
            curvature[np.ix_(at, at)] += weighted @ slopes.T
            gradient[at] += weighted @ now
        step = newton_step(curvature, gradient)
        for index in free:
            places[index] = moved(index, step[columns[index]])
        if (reached := cost()) < lowest:
            lowest, best = reached, [*places]
        if np.abs(step).max() < _SETTLED:
            break
    return best
