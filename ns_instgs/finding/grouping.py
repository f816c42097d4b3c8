"""From candidates to groups of copies. Whole objects are tried before their parts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ns_instgs.finding.matching import confirmed, match, scales
from ns_instgs.finding.membership import members
from ns_instgs.finding.patterns import continuations
from ns_instgs.finding.registration import in_scene
from ns_instgs.finding.shapes import Rows, Shape
from ns_instgs.finding.site import Site
from ns_instgs.finding.tracking import FEWEST, Candidate
from ns_splat.progress import track
from ns_splat.scene.similarity import Similarity

_SEEDS, _ROUNDS = 80, 2
_WORTH = 200, 0.002  # Sharing must save this many Gaussians, or this share of the scene's.
_FIRST_TRIES = 160  # For a first copy, shared among the seeds.
_PATIENCE = 10  # Misses in a row that end the search for further copies.
_TAKEN = 0.3  # A candidate is spent once this share of it belongs to a copy.
_TRUSTED = 4.0  # The consensus beyond which a candidate is no better a template.


@dataclass(frozen=True, eq=False)
class Group:
    template: Shape
    """One of the copies, where it stands."""
    poses: list[Similarity]
    """Each `copy_from_template`."""
    rows: list[Rows]
    label: int


class Grouping:
    def __init__(self, site: Site, candidates: list[Candidate]) -> None:
        self.site, self.free = site, np.ones(len(site.means), bool)
        shapes = {candidate: site.shape(candidate.rows) for candidate in candidates}
        self.shapes = {one: shape for one, shape in shapes.items() if shape.extents[1] > 0.01 * shape.radius}
        self.missed: set[tuple[Candidate, Candidate]] = set()

    def groups(self) -> list[Group]:
        found, tried, seeds = [], 0, self._seeds()
        for seed in track(seeds, "Matching objects"):
            if tried < _SEEDS and not self._spent(seed, self.free):
                tried += 1
                if group := self._grown(seed, min(_PATIENCE, _FIRST_TRIES // min(_SEEDS, len(seeds)))):
                    found.append(group)
                    self.free[np.concatenate(group.rows)] = False
        return found

    def _seeds(self) -> list[Candidate]:
        """Floors and walls leave every picture, and a mask that no other photo confirms is often two objects."""
        evidence = self.site.evidence
        whole = [one for one in self.shapes if not evidence.cut[one.masks].all()]
        least = min(2, max((len(one.masks) for one in whole), default=0))
        confirmed = [one for one in whole if len(one.masks) >= least]
        return sorted(confirmed, key=lambda one: -len(self.shapes[one].rows) * min(one.consensus, _TRUSTED))

    def _spent(self, candidate: Candidate, free: NDArray[np.bool_]) -> bool:
        rows = self.shapes[candidate].rows
        return bool(self.site.weights[rows] @ ~free[rows] > _TAKEN * self.site.weights[rows].sum())

    def _grown(self, seed: Candidate, tries: int) -> Group | None:
        """The seed's copies; then those that the best of them finds, once it is completed from the others."""
        template = self.shapes[seed]
        group = self._searched(seed, Group(template, [Similarity()], [template.rows], seed.label), tries)
        if len(group.poses) < 2:
            return None
        for _ in range(_ROUNDS):
            group = self._completed(group)
            if (count := len(group.poses)) < 2:
                return None
            group = self._continued(self._searched(seed, group, _PATIENCE))
            if len(group.poses) == count:
                break
        group = self._completed(group)
        saved = sum(map(len, group.rows[1:]))
        return group if saved > min(_WORTH[0], _WORTH[1] * len(self.free)) else None

    def _searched(self, seed: Candidate, group: Group, patience: int) -> Group:
        """With the candidates that the template fits, likeliest first."""
        free, misses = self._left_by(group), 0
        for other in self._partners(seed, group.template):
            if misses >= patience:
                break
            if self._spent(other, free) or (len(group.poses) == 1 and (other, seed) in self.missed):
                continue
            if self._joins(group, match(self.site, group.template, self.shapes[other]), free):
                free[self.shapes[other].rows] = False
                misses = 0
            else:
                misses += 1
                self.missed.add((seed, other))
        return group

    def _continued(self, group: Group) -> Group:
        """With the copies that no mask shows, but that continue a row or a grid."""
        free, misses = self._left_by(group), 0
        for guess in continuations(group.poses, group.template):
            there = self._under(group.template, guess)
            if free[there].mean() > 1 - _TAKEN and in_scene(group.template, guess, self.site.surfaces):
                joined = self._joins(group, confirmed(self.site, group.template, there, [guess]), free)
                misses = 0 if joined else misses + 1
                if misses >= 2 * _PATIENCE:
                    break
        return group

    def _left_by(self, group: Group) -> NDArray[np.bool_]:
        free = self.free.copy()
        free[np.concatenate(group.rows)] = False
        return free

    def _under(self, template: Shape, pose: Similarity) -> Rows:
        return np.unique(self.site.everything.query(pose.apply(self.site.means[template.rows]), 3)[1])

    def _joins(self, group: Group, pose: Similarity | None, free: NDArray[np.bool_]) -> bool:
        """Adds the copy and takes its Gaussians from `free`, unless another copy stands there."""
        if pose is None or free[there := self._under(group.template, pose)].mean() < 1 - _TAKEN:
            return False
        group.poses.append(pose)
        group.rows.append(there)
        free[there] = False
        return True

    def _partners(self, seed: Candidate, template: Shape) -> list[Candidate]:
        """Those that DINOv2 finds most alike first, with a little weight on size and consensus."""

        def promise(other: Candidate) -> float:
            mismatch = abs(np.log(self.shapes[other].radius / template.radius))
            alike = float(other.embedding @ seed.embedding)
            return alike - 0.1 * min(mismatch, 1) + 0.01 * min(other.consensus, _TRUSTED)

        related = [one for one in self.shapes if one.label == seed.label and scales(template, self.shapes[one])]
        return sorted(related, key=promise, reverse=True)

    def _completed(self, group: Group) -> Group:
        """With each copy's Gaussians chosen anew, and the copy that shows most of them as the template."""
        rows = members(self.site, group.template, group.poses, self.free)
        worth = [np.log1p(self.site.weights[some]).sum() for some in rows]
        order = [index for index in np.argsort(worth)[::-1] if len(rows[index]) >= FEWEST]
        if not order:
            return Group(group.template, [], [], group.label)
        first = group.poses[order[0]].inverse()
        poses = [group.poses[index] @ first for index in order]
        return Group(self.site.shape(rows[order[0]]), poses, [rows[index] for index in order], group.label)
