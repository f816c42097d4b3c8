"""From tracked objects to groups of copies. Whole objects are tried as templates before their parts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ns_instgs.finding.completion import complete_copies, trimmed
from ns_instgs.finding.grids import continuations
from ns_instgs.finding.point_cloud import PointCloud, Rows
from ns_instgs.finding.registration import on_scene, plausible_scales, register
from ns_instgs.finding.scene import SearchScene
from ns_instgs.finding.sweep import upright_copies
from ns_instgs.finding.tracking import Candidate
from ns_instgs.finding.verification import verify
from ns_splat.progress import track
from ns_splat.scene.similarity import Similarity


@dataclass(frozen=True, eq=False)
class Group:
    template: PointCloud
    """One of the copies, where it stands."""
    poses: list[Similarity]
    """Each `copy_from_template`."""
    rows: list[Rows]
    label: int


class Grouping:
    """A greedy search. Each group that it finds takes its Gaussians from the `free` ones."""

    def __init__(self, scene: SearchScene, candidates: list[Candidate]) -> None:
        self.scene = scene
        self.options = scene.thresholds.grouping
        self.free = np.ones(len(scene.means), bool)
        clouds = {candidate: scene.cloud(candidate.rows) for candidate in candidates}
        self.clouds = {one: cloud for one, cloud in clouds.items() if cloud.extents[1] > 0.01 * cloud.radius}
        confirmed = [cloud.rows for one, cloud in self.clouds.items() if len(one.masks) > 1]
        self.objects = scene.weights_in(confirmed)
        self.failed: set[tuple[Candidate, Candidate]] = set()
        self._trimmed = cache(lambda candidate: trimmed(scene, self.clouds[candidate]))

    def groups(self) -> list[Group]:
        options = self.options
        seeds = self._seeds()
        found = []
        tried = 0
        for seed in track(seeds, "Matching objects"):
            if tried < options.max_seeds and not self._is_taken(seed, self.free):
                tried += 1
                tries = min(options.patience, options.first_tries // min(options.max_seeds, len(seeds)))
                if group := self._grow(seed, tries):
                    found.append(group)
                    self.free = self._free_beside(group)
        return found

    def _seeds(self) -> list[Candidate]:
        """The candidates to try as templates, large and well-confirmed ones first.

        Floors and walls leave every picture, and a mask that no other photo confirms is often two objects.
        """
        whole = [one for one in self.clouds if not self.scene.masks.cut[one.masks].all()]
        least = min(2, max((len(one.masks) for one in whole), default=0))
        confirmed = [one for one in whole if len(one.masks) >= least]
        enough = self.options.full_consensus
        return sorted(confirmed, key=lambda one: -len(self.clouds[one].rows) * min(one.consensus, enough))

    def _grow(self, seed: Candidate, tries: int) -> Group | None:
        """Finds the seed's copies, and then those that the best of them finds once it is completed from the others."""
        template = self._trimmed(seed)
        group = Group(template, [Similarity()], [template.rows], seed.label)
        self._add_candidates(group, seed, tries)
        if len(group.poses) < 2:
            return None
        for _ in range(2):
            group = self._whole(group)
            if (count := len(group.poses)) < 2:
                return None
            self._add_guesses(group, upright_copies(self.scene, group.template))
            self._add_candidates(group, seed, self.options.patience)
            self._add_guesses(group, continuations(group.poses, group.template))
            if len(group.poses) == count:
                break
        else:
            group = self._completed(group)
        saved = sum(map(len, group.rows[1:]))
        return group if saved > min(self.options.min_saving, self.options.min_saved_share * len(self.free)) else None

    def _add_candidates(self, group: Group, seed: Candidate, patience: int) -> None:
        """Adds the candidates that the template fits, until `patience` in a row do not. A place has few tries."""
        free = self._free_beside(group)
        failures = np.zeros(len(free), np.uint8)
        misses = 0
        for other in self._most_alike(seed, group.template):
            if misses >= patience:
                break
            rows = self.clouds[other].rows
            alone = len(group.poses) == 1
            if self._is_taken(other, free) or np.median(failures[rows]) >= (1 if alone else 2):
                continue
            if alone and (other, seed) in self.failed:
                continue
            if self._add(group, self._match(group.template, self._trimmed(other)), free):
                free[rows] = False
                failures[:] = 0
                misses = 0
            else:
                self.failed.add((seed, other))
                failures[rows] += 1
                misses += 1

    def _match(self, template: PointCloud, target: PointCloud) -> Similarity | None:
        """`copy_from_template`, if the target is a copy or a part of one."""
        for scale in plausible_scales(template, target, self.scene.thresholds.registration):
            if pose := verify(self.scene, template, target.rows, register(self.scene, template, target, scale)):
                return pose
        return None

    def _add_guesses(self, group: Group, guesses: list[Similarity]) -> None:
        """Adds the copies that the photos confirm at these poses, whether or not a mask shows them."""
        free = self._free_beside(group)
        misses = 0
        for guess in guesses:
            there = self._rows_under(group.template, guess)
            if free[there].mean() > 1 - self.options.max_taken and on_scene(self.scene, group.template, guess):
                added = self._add(group, verify(self.scene, group.template, there, [guess]), free)
                misses = 0 if added else misses + 1
                if misses >= self.options.patience:
                    break

    def _add(self, group: Group, pose: Similarity | None, free: NDArray[np.bool_]) -> bool:
        """Adds the copy and takes its Gaussians from `free`, unless another copy stands there."""
        if pose is None or free[there := self._rows_under(group.template, pose)].mean() < 1 - self.options.max_taken:
            return False
        group.poses.append(pose)
        group.rows.append(there)
        free[there] = False
        return True

    def _most_alike(self, seed: Candidate, template: PointCloud) -> list[Candidate]:
        """The candidates that could be copies, by DINOv2's similarity, with a little weight on size and consensus."""

        def promise(other: Candidate) -> float:
            mismatch = abs(np.log(self.clouds[other].radius / template.radius))
            alike = float(other.embedding @ seed.embedding)
            return alike - 0.1 * min(mismatch, 1) + 0.01 * min(other.consensus, self.options.full_consensus)

        options = self.scene.thresholds.registration
        fitting = [one for one, cloud in self.clouds.items() if plausible_scales(template, cloud, options)]
        return sorted((one for one in fitting if one.label == seed.label), key=promise, reverse=True)

    def _whole(self, group: Group) -> Group:
        """The group, completed again for as long as that brings more within reach."""
        for _ in range(self.options.max_rounds):
            before = self.scene.weights[np.concatenate(group.rows)].sum()
            group = self._completed(group)
            if len(group.poses) < 2 or self.scene.weights[np.concatenate(group.rows)].sum() < 1.03 * before:
                break
        return group

    def _completed(self, group: Group) -> Group:
        """The group with each copy's Gaussians chosen anew, and the copy that shows most of them as its template."""
        rows = complete_copies(self.scene, group.template, group.poses, self.free, self.objects)
        shown = [np.log1p(self.scene.weights[some]).sum() for some in rows]
        fewest = self.scene.thresholds.tracking.min_gaussians
        order = [index for index in np.argsort(shown)[::-1] if len(rows[index]) >= fewest]
        if not order:
            return Group(group.template, [], [], group.label)
        first = group.poses[order[0]].inverse()
        poses = [group.poses[index] @ first for index in order]
        return Group(self.scene.cloud(rows[order[0]]), poses, [rows[index] for index in order], group.label)

    def _is_taken(self, candidate: Candidate, free: NDArray[np.bool_]) -> bool:
        rows = self.clouds[candidate].rows
        return bool(self.scene.weights[rows] @ ~free[rows] > self.options.max_taken * self.scene.weights[rows].sum())

    def _free_beside(self, group: Group) -> NDArray[np.bool_]:
        free = self.free.copy()
        free[np.concatenate(group.rows)] = False
        return free

    def _rows_under(self, template: PointCloud, pose: Similarity) -> Rows:
        return np.unique(self.scene.everything.query(pose.apply(self.scene.means[template.rows]), 3)[1])
