"""All collections at once: held by the reference, and tied by the surfaces and photos that they share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ns_ground.correspondences import Correspondences, crossings, unit
from ns_ground.features.meta_image import MetaImage
from ns_ground.options import JointOptions
from ns_splat.align.gauss_newton import Pivot, Term, adjust
from ns_splat.files.captures.matching import match
from ns_splat.progress import track
from ns_splat.scene.similarity import Similarity, Vectors


@dataclass(frozen=True, eq=False)
class Member:
    """A placed collection."""

    world_from_source: Similarity
    meta: MetaImage
    corners: Correspondences | None
    """What holds it to the reference. One that was placed through shared photos has none."""
    distance: float
    """How far its cameras look, in the world's units."""
    fixed: bool = False


@dataclass(frozen=True, eq=False)
class Link:
    """Ties two members, by their indices."""

    first: int
    second: int
    rays: Correspondences
    """Rays of the first member, whose points are in the second's frame."""
    crossing: Correspondences | None = None
    """With these rays of the second member, the points are its cameras, and each two rays must cross."""

    def residuals(self, world_from_first: Similarity, world_from_second: Similarity) -> Vectors:
        first_from_second = world_from_first.inverse() @ world_from_second
        points = first_from_second.apply(self.rays.points)
        if self.crossing is None:
            return replace(self.rays, points=points).residuals(Similarity())
        normals = unit(np.cross(points - self.rays.origins, self.crossing.rays @ first_from_second.rotation.T))
        return (normals * self.rays.rays).sum(axis=1) / self.rays.tolerances

    def points(self, world_from_first: Similarity, world_from_second: Similarity) -> Vectors:
        """Where in the world each of the first member's rays comes nearest to the one that it crosses."""
        assert self.crossing is not None
        first_from_second = world_from_first.inverse() @ world_from_second
        theirs = first_from_second.apply(self.crossing.origins), self.crossing.rays @ first_from_second.rotation.T
        return world_from_first.apply(crossings(self.rays.origins, self.rays.rays, *theirs))


def refine_jointly(members: Sequence[Member], links: Sequence[Link]) -> list[Similarity]:
    """Each member's `world_from_source`. Those without links stay where they are."""
    free = sorted({index for link in links for index in (link.first, link.second) if not members[index].fixed})
    middles = [member.world_from_source.apply(member.meta.centres).mean(axis=0) for member in members]
    pivots = {index: Pivot(middles[index], members[index].distance) for index in free}
    terms = [Term(link.residuals, [link.first, link.second]) for link in links]
    terms += [Term(corners.residuals, [index]) for index in free if (corners := members[index].corners)]
    return adjust([member.world_from_source for member in members], pivots, terms)


def surface_links(members: Sequence[Member], options: JointOptions) -> list[Link]:
    """Ties each member to the few that it overlaps most, by keypoints, which owe nothing to the reference's depths."""
    indices = range(len(members))
    partners = {(a, b): _partners(members[a], members[b], options) for a, b in combinations(indices, 2)}
    ranked = sorted(partners, key=lambda pair: -sum(partners[pair].values()))
    chosen = {pair for index in indices for pair in [each for each in ranked if index in each][: options.neighbours]}
    links = []
    for pair in track(sorted(chosen), "Tying collections"):
        found = [_matched(members, *pair, *photos, options) for photos in partners[pair]]
        if found := [(rays, crossing) for rays, crossing in found if len(rays) >= options.min_matches]:
            rays, crossing = zip(*found, strict=True)
            links.append(Link(*pair, Correspondences.joined(rays), Correspondences.joined(crossing)))
    return links


def _partners(ours: Member, theirs: Member, options: JointOptions) -> dict[tuple[int, int], float]:
    """Pairs of a photo of each that show the same surface from about the same side, with a score of how nearly."""
    others = theirs.meta.placed(theirs.world_from_source)
    axes = np.array([other.camera_from_world.rotation[2] for other in others])
    found = {}
    for index, camera in enumerate(ours.meta.placed(ours.world_from_source)):
        seen = np.empty((0, 3)) if ours.corners is None else ours.corners.points[ours.corners.photos == index]
        facing = axes @ camera.camera_from_world.rotation[2]
        overlaps = np.array([other.sees(seen).sum() / max(1, len(seen)) for other in others])
        scores = overlaps * facing * (overlaps > options.min_overlap) * (facing > options.min_facing)
        for best in np.argsort(-scores)[: options.partners].tolist():
            if (
                scores[best]
                and np.linalg.norm(camera.centre - others[best].centre) > options.min_baseline * ours.distance
            ):
                found[index, best] = scores[best]
    return found


def _matched(
    members: Sequence[Member], first: int, second: int, photo: int, partner: int, options: JointOptions
) -> tuple[Correspondences, Correspondences]:
    """The `rays` and `crossing` of a link between two photos."""
    ours, theirs = members[first], members[second]
    pairs = match(ours.meta.keypoints[photo], theirs.meta.keypoints[partner])
    other = theirs.meta.cameras[partner]
    pixels = ours.meta.keypoints[photo].pixels[pairs[:, 0]]
    rays = Correspondences.of(photo, ours.meta.cameras[photo], pixels, np.tile(other.centre, (len(pairs), 1)), 1.0)
    crossing = Correspondences.of(partner, other, theirs.meta.keypoints[partner].pixels[pairs[:, 1]], rays.origins, 1.0)
    residuals = Link(first, second, rays, crossing).residuals(ours.world_from_source, theirs.world_from_source)
    near = np.abs(residuals) < options.gate
    return rays[near], crossing[near]
