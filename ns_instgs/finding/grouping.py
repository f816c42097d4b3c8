"""From candidates to groups of copies. Whole objects are tried before their parts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ns_instgs.finding.matching import match
from ns_instgs.finding.membership import members
from ns_instgs.finding.shapes import Rows, Shape
from ns_instgs.finding.site import Site
from ns_instgs.finding.tracking import FEWEST, Candidate
from ns_splat.progress import track
from ns_splat.scene.similarity import Similarity

_SEEDS = 80
_PATIENCE = 2, 10  # Misses in a row that end a search: before a first copy is found, and after.
_RELATED = 0.7  # The cosine of DINOv2's embeddings below which no match is tried.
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
        self.shapes = {candidate: shape for candidate, shape in shapes.items() if shape.extents[1] > 0}
        self.missed: set[tuple[Candidate, Candidate]] = set()

    def groups(self) -> list[Group]:
        found, tried = [], 0
        for seed in track(self._seeds(), "Matching objects"):
            if tried < _SEEDS and not self._spent(seed, self.free):
                tried += 1
                if group := self._grown(seed):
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

    def _spent(self, candidate: Candidate, free: np.ndarray) -> bool:
        rows = self.shapes[candidate].rows
        return bool(self.site.weights[rows] @ ~free[rows] > _TAKEN * self.site.weights[rows].sum())

    def _grown(self, seed: Candidate) -> Group | None:
        """The seed's copies; then those that the best of them finds, once it is completed from the others."""
        template = self.shapes[seed]
        group = self._searched(seed, Group(template, [Similarity()], [template.rows], seed.label), _PATIENCE[0])
        if len(group.poses) < 2:
            return None
        for _ in range(2):
            group = self._completed(group)
            if len(group.poses) < 2:
                return None
            group = self._searched(seed, group, _PATIENCE[1])
        group = self._completed(group)
        return group if len(group.poses) > 1 else None

    def _searched(self, seed: Candidate, group: Group, patience: int) -> Group:
        """With the candidates that the template fits, likeliest first."""
        site, template, poses, rows = self.site, group.template, list(group.poses), list(group.rows)
        free, misses = self.free.copy(), 0
        free[np.concatenate(rows)] = False
        for other in self._partners(seed, template):
            if misses >= patience:
                break
            if self._spent(other, free) or (len(poses) == 1 and (other, seed) in self.missed):
                continue
            found = match(site, template, self.shapes[other])
            if found and found.fits:
                pose = found.copy_from_template
                there = np.unique(site.everything.query(pose.apply(site.means[template.rows]), 3)[1])
                if free[there].mean() > 1 - _TAKEN:
                    poses.append(pose)
                    rows.append(there)
                    free[there] = free[self.shapes[other].rows] = False
                    misses, patience = 0, max(patience, _PATIENCE[0] + 1)
                    continue
            misses += 1
            self.missed.add((seed, other))
        return Group(template, poses, rows, group.label)

    def _partners(self, seed: Candidate, template: Shape) -> list[Candidate]:
        def promise(other: Candidate) -> float:
            mismatch = abs(np.log(self.shapes[other].radius / template.radius))
            return other.embedding @ seed.embedding - 0.1 * min(mismatch, 1) + 0.01 * min(other.consensus, _TRUSTED)

        related = [one for one in self.shapes if one.label == seed.label and one.embedding @ seed.embedding > _RELATED]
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
