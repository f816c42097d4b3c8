"""An update from its start to its result: relight the photos, choose what may change, seed what is new, and train."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from ns_ground.export import Placed
from ns_ground.known_photos import write_sources
from ns_ground.options import UPDATE, GroundOptions
from ns_ground.schedule import Schedule
from ns_ground.shots import joined_names, joined_shots, moved, new_shots
from ns_ground.update.agreement import Agreement, agreement
from ns_ground.update.course import UpdateCourse, UpdateTargets
from ns_ground.update.planning import seeds, showing, stand_ins
from ns_ground.update.relighting import exposures, light_change, relit
from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.captures import Capture, load_photos, write_capture
from ns_splat.files.captures.tracks import Tracks
from ns_splat.files.spilling import spilled
from ns_splat.job.views import HOLDOUT, Views
from ns_splat.progress import say, track, working
from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import shown_weights
from ns_splat.scene.stand_ins import split
from ns_splat.training.budget import MIN_GAUSSIANS
from ns_splat.training.defaults import allowance
from ns_splat.training.recipe import CONTINUE, JOIN
from ns_splat.training.state import packed, unpacked
from ns_splat.training.targets import Targets

OLD = "old-"
NEW = "new-"
"""What the names of the reference's views and of the placed photos begin with, in the update's capture."""


@dataclass(frozen=True, eq=False)
class Update:
    views: Views
    """The reference's views, and the placed photos in its light."""
    free: Bool[Tensor, " n"]
    """The reference's Gaussians that are trained."""
    old_names: list[str]
    """The old views that are trained on."""
    fine_tunes: bool
    """Whether the Gaussians are only trained further as they are, with the new photos as views like any other."""
    course: UpdateCourse

    @staticmethod
    @working("Preparing the update")
    def begin(
        reference: Gaussians[Tensor],
        views: Views,
        sources: frozenset[str],
        placed: Placed,
        folder: Path,
        plan: Schedule,
        options: GroundOptions,
    ) -> Update:
        """`views` and `sources` are the reference's. The update's own capture is written to `folder`."""
        new, held_out, agreements, change = _new_photos(reference, placed, views.max_pixels, options.holdout or 0)
        shown = shown_weights(reference, new)
        free = shown > UPDATE.min_shown
        if not free.any():
            raise InputError("the photos to train on show nothing of the reference")
        if views.generated:
            old, old_held_out = split(stand_ins(reference, free, agreements, options.seed, UPDATE))
        else:
            old = load_photos(views.train_shots, views.max_pixels)
            old_held_out = load_photos(views.held_out_shots, views.max_pixels)
        if change:  # Relighting is never exact, so what the old views show as well is better left to them.
            closer = shown > change * UPDATE.min_closer * shown_weights(reference, old)
            free = free & closer if (free & closer).sum() >= MIN_GAUSSIANS else free
        used = [shot for collection, _ in placed for shot in collection.capture.shots if not shot.unused]
        if not views.generated:
            used += views.train_shots + views.held_out_shots
        with replacing(folder) as temporary:
            write_capture(
                temporary, _named(OLD, old) + _named(NEW, new), _named(OLD, old_held_out) + _named(NEW, held_out)
            )
            write_sources(temporary, used, sources)
        own = Views(folder, HOLDOUT, views.max_pixels, views.scale, views.generated)

        added = None if plan.budget is None else plan.budget - len(reference)
        fine_tunes = len(new) < UPDATE.min_photos and not added
        start = reference[free]
        budget = len(start)
        if not fine_tunes:
            start, budget = _seeded(start, placed, new, agreements, added, options.seed)
        names = [photo.name for photo in showing(start, of_kind(OLD, own.train_photos), UPDATE)]
        steps = plan.update_steps
        if fine_tunes and not options.max_num_iterations:
            steps = min(steps, UPDATE.fine_tuning_epochs * (len(names) + len(new)))
        if fine_tunes:
            say(f"Fewer than {UPDATE.min_photos} photos are new, so the reference is fine-tuned, in {steps:,} steps.")
        else:
            say(f"{len(new)} photos are trained into the reference, in {steps:,} steps.")
        course = _course(start, reference[~free], own, names, fine_tunes, steps, budget, options.seed)
        return Update(own, free, names, fine_tunes, course)

    def state_dict(self) -> dict[str, Any]:
        course = self.course
        return {
            "free": self.free,
            "old_names": self.old_names,
            "fine_tunes": self.fine_tunes,
            "gaussians": packed(course.gaussians),
            "course": course.state_dict(),
            "budget": course.budget,
        }

    @staticmethod
    def restored(state: dict[str, Any], reference: Gaussians[Tensor], views: Views, seed: int) -> Update:
        """`views` are the update's own."""
        device = reference.means.device
        trained = unpacked(state["gaussians"], device)
        free = state["free"].to(device)
        old_names = state["old_names"]
        fine_tunes = state.get("fine_tunes", False)
        course = _course(trained, reference[~free], views, old_names, fine_tunes, 1, state["budget"], seed)
        course.load_state_dict(state["course"])
        return Update(views, free, old_names, fine_tunes, course)


def only_new(placed: Placed, reference: Capture, sources: frozenset[str]) -> Placed:
    """The collections with only the photos that the `reference` lacks. Those that have none are left out."""
    new = []
    for collection, world_from_source in placed:
        if shots := new_shots(collection, reference, sources):
            capture = replace(collection.capture, shots=tuple(shots))
            new.append((replace(collection, capture=capture, adjusted_tracks=collection.tracks), world_from_source))
    return new


def _seeded(
    free: Gaussians[Tensor],
    placed: Placed,
    new: Sequence[Photo],
    agreements: Sequence[Agreement],
    added: int | None,
    seed: int,
) -> tuple[Gaussians[Tensor], int]:
    """The `free` Gaussians with seeds for what is new, and their budget. By default, what is `added` follows the need.

    Under a tight budget, seeds may take up to half of it. Densification prunes the least needed Gaussians for them.
    """
    alone = allowance(free.means.device).budget([photo.camera for photo in new])
    lacking = np.mean([1 - each.weights[each.photo.shown].mean() for each in agreements])
    needed = round(alone * max(UPDATE.min_growth, lacking))
    added = needed if added is None else added
    budget = len(free) + added
    limit = max(added, min(needed, budget // 2))
    points = Tracks.joined([each.tracks.transformed(at) for each, at in placed]).points
    if not len(points.positions) or limit < MIN_GAUSSIANS:
        return free, budget
    seeded = seeds(points, new, agreements, max(limit, alone // 2), seed)
    seeded = seeded[torch.linspace(0, len(seeded) - 1, min(limit, len(seeded))).long()]
    return together(free, seeded.to(free.means.device)), budget


def _course(
    start: Gaussians[Tensor],
    frozen: Gaussians[Tensor],
    views: Views,
    old_names: Sequence[str],
    fine_tunes: bool,
    steps: int,
    budget: int,
    seed: int,
) -> UpdateCourse:
    old = [photo for photo in views.train_photos if photo.name in old_names]
    new = of_kind(NEW, views.train_photos)
    device = start.means.device
    if fine_tunes:
        return UpdateCourse(start, frozen, Targets(old + new, device, seed), CONTINUE, steps, budget)
    return UpdateCourse(start, frozen, UpdateTargets(old, new, device, seed), JOIN, steps, budget)


def of_kind(prefix: str, photos: Sequence[Photo]) -> list[Photo]:
    return [photo for photo in photos if photo.name.startswith(prefix)]


def _named(prefix: str, photos: Sequence[Photo]) -> list[Photo]:
    return [replace(photo, name=prefix + photo.name.replace("/", "-")) for photo in photos]


def _new_photos(
    reference: Gaussians[Tensor], placed: Placed, max_pixels: int, holdout: int
) -> tuple[list[Photo], list[Photo], list[Agreement], float]:
    """The placed photos in the reference's light: those to train on and those held out.

    The former's agreements follow, and the largest change of light. A lone photo is never held out.
    """
    parts = [moved(collection.capture.shots, at) for collection, at in placed]
    shots = joined_shots(parts, joined_names([collection for collection, _ in placed]))
    to_train, to_score = Capture(placed[0][0].given, tuple(shots), None).split(holdout if len(shots) > 1 else 0)
    training = {shot.name for shot in to_train}
    held_out = {shot.name for shot in to_score}
    agreements = []
    changes = [0.0]

    def of_each_collection() -> Iterator[Photo]:
        for collection, _ in placed:
            own = load_photos([shot for shot in shots if shot.name.startswith(f"{collection.name}/")], max_pixels)
            own = [photo for photo in own if photo.shown.any()]
            compared = [agreement(reference, photo, UPDATE) for photo in track(own, "Comparing with the reference")]
            log_gains = exposures(compared, UPDATE) if own else np.empty((0, 3), np.float32)
            change = light_change(compared, UPDATE)
            changes.append(change)
            for photo, each, log_gain in zip(own, compared, log_gains, strict=True):
                lit = relit(photo, each, log_gain, change, UPDATE)
                if photo.name in training:
                    again = agreement(reference, replace(lit, mask=photo.mask), UPDATE)
                    agreements.append(replace(again, weights=again.trusted(change)))
                yield lit

    photos = spilled(of_each_collection())
    trained = [photo for photo in photos if photo.name in training]
    return trained, [photo for photo in photos if photo.name in held_out], agreements, max(changes)
