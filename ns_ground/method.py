"""Scene grounding: distil features onto a reference, then initialise, optimise and verify each collection's place."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch

from ns_ground import grounding
from ns_ground.export import JOINED, SEPARATE, Placed, export
from ns_ground.findings import findings
from ns_ground.initialisation.lightglue import LightGlue
from ns_ground.inputs import RECONSTRUCTED, Inputs, read_inputs
from ns_ground.known_photos import UPDATED
from ns_ground.options import DEFAULT_FEATURES, GroundOptions
from ns_ground.outcome import Outcome
from ns_ground.reference import Reference, distil
from ns_ground.report import fill_report
from ns_ground.resuming import StoredPaths
from ns_ground.schedule import Schedule, schedule
from ns_ground.tying import tie
from ns_ground.update.report import report_update
from ns_ground.update.stage import Update, only_new
from ns_ground.views import chosen_views
from ns_splat import ranks
from ns_splat.align.placement import Placement, placement_facts
from ns_splat.errors import InputError
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.splats import write_splat
from ns_splat.job.base import Job, StepFigures, name_of
from ns_splat.job.results import Result
from ns_splat.job.resuming import views_in
from ns_splat.job.views import Views
from ns_splat.method import SplatJob
from ns_splat.optional import require
from ns_splat.progress import say, working
from ns_splat.report import command
from ns_splat.vision.features import Dino

_MAX_ROUNDS = 60  # More gain nothing, so further steps pass without one.
_SHOWN_EVERY = 25  # steps of an update. Joining the trained Gaussians to the others copies them all.


@dataclass(frozen=True, eq=False)
class GroundResult(Result):
    placements: list[Placement]
    """One for each collection, in the order given."""
    model: Path
    """The COLMAP capture of all placed collections."""


class GroundJob(SplatJob):
    """Its steps train the reference if that is no splat yet, place the collections, and may then train them in."""

    RESULTS = (JOINED, SEPARATE, f"{RECONSTRUCTED}*", f"{UPDATED}*")
    options: GroundOptions
    trains = False
    rounds_done = 0
    update: Update | None = None
    """From its first step on."""

    def prepare(self) -> None:
        _require_solvers()
        options = self.options
        self.inputs, gaussians = read_inputs(self, options)
        self.searches: list[Any] = [None] * len(self.inputs.collections)
        self.trains = gaussians is None
        # What would fail after the reference's training fails before it.
        if options.search == "lightglue":
            LightGlue(self.device, options.match_model)
        self.schedule = schedule(options, self.inputs.collections, gaussians, self.views.max_pixels, self.device)
        if gaussians is None:
            for collection in self.inputs.collections:
                collection.compared_photos(DEFAULT_FEATURES, self.device)
            _ = self.dino.model
            total = options.max_num_iterations
            self.start_course(*self.seeded(), total and total - self.schedule.rounds - self.schedule.update_steps)
        else:
            self.splat = gaussians

    @cached_property
    @working("Distilling features onto the reference")
    def reference(self) -> Reference:
        gaussians = self.background if self.before is None else self.before
        shots = read_capture(self.inputs.capture).without(self.inputs.left_out).split(0)[0]
        if self.inputs.rendered:
            photos = load_photos(shots, DEFAULT_FEATURES.max_pixels)
        else:
            photos = chosen_views(gaussians, shots)
        if not photos:
            raise InputError(f"{self.inputs.source}: the photos of {self.inputs.capture} show nothing of it")
        reference = distil(gaussians, photos, self.dino)
        self.log.lap("distil")
        return reference

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """Initialises the collections. The ranks share out the searches, and a checkpoint keeps each that ends."""
        reference = self.reference

        @cache
        def initialised(index: int) -> Outcome:
            collection = self.inputs.collections[index]
            with working(f"Looking for {collection.name}"):
                given = self.inputs.starts[index]
                return grounding.initialise(reference, collection, given, self.options.placing, self.searches[index])

        waiting = [index for index, stored in enumerate(self.searches) if stored is None]
        for first in range(0, len(waiting), ranks.count()):
            batch = waiting[first : first + ranks.count()]
            found = ranks.shared_out(batch, lambda index: _stored(initialised(index)), "Searching")
            for index, stored in zip(batch, found, strict=True):
                self.searches[index] = stored
            self.log.lap("search")
            self.save_checkpoint()
            self.stop_if_asked()
        return [initialised(index) for index in range(len(self.searches))]

    def step(self) -> StepFigures:
        if self.trains and self.course.step < self.course.steps:
            return super().step()
        return self._descend() if self.rounds_done < self.schedule.rounds else self._train_in()

    def _descend(self) -> StepFigures:
        rounds = self.schedule.rounds
        with self.unlocked():
            searches = [outcome.search for outcome in self.outcomes if outcome.search]
            taken = min(rounds, _MAX_ROUNDS)
            if self.rounds_done * taken % rounds < taken:
                time = self.rounds_done / rounds
                moved = ranks.shared_out(searches, lambda search: search.advance(time), "Descending")
                for search, hypotheses in zip(searches, moved, strict=True):
                    search.hypotheses = hypotheses
                self.searches = [_stored(outcome) for outcome in self.outcomes]
                self.findings = findings(self.reference, self.outcomes)
        self.rounds_done += 1
        self.log.lap("descend")
        error = torch.tensor([search.hypotheses[0].error for search in searches if search.hypotheses] or [0.0]).mean()
        return StepFigures(error, {"feature_error": error}, {})

    @cached_property
    def verdict(self) -> tuple[list[Placement], Placed]:
        """Verifies, adjusts, reports and writes the collections. Raises InputError if none is placed."""
        for outcome in self.outcomes:
            grounding.verify(outcome)
        tie(self.reference, self.outcomes, self.options.placing)
        self.log.lap("refine")
        # Posing has warned of the photos that it left out. Those that are not found alone either stay left out.
        outcomes = [each for each in self.outcomes if not (each.reason and each.collection.left_out)]
        self.findings = findings(self.reference, outcomes)
        placements = fill_report(self.report, self.reference, outcomes)
        self.report.facts |= placement_facts(placements, self.inputs.source, self.inputs.capture)
        placed = [(each.collection, each.world_from_source) for each in outcomes if each.world_from_source]
        if not placed:
            if self.trains:
                write_splat(self.background, self.folder / "reference.ply")
                say(f"The trained reference is kept, for another try: {self.folder / 'reference.ply'}")
            raise InputError(" ".join(self.report.failures))
        export(self.folder, placed)
        return placements, placed

    def _train_in(self) -> StepFigures:
        if self.update is None:
            with self.unlocked():
                (state,) = ranks.shared_out([None], lambda _: self._begin_update(), "Concluding the search")
            if ranks.rank():
                self.views = views_in(state, self.folder)
                self.load_state_dict(state)
        if self.update is None:
            return StepFigures(torch.zeros(()), {}, {})
        course = self.update.course
        figures = self.step_of(course)
        if course.step % _SHOWN_EVERY < ranks.count() or course.step >= course.steps:
            self.splat = course.whole()
        return figures

    def _begin_update(self) -> dict[str, Any]:
        """Returns the job's state, for the other ranks. With only the reference's own photos placed, the run ends."""
        sources = self.inputs.sources
        if new := only_new(self.verdict[1], self.views.capture, sources):
            folder = self.store.unused(UPDATED)
            self.update = Update.begin(self.background, self.views, sources, new, folder, self.schedule, self.options)
            self.before = self.background
            self.views = self.update.views
            self.findings = self.findings | {"colours": None}
            # The steps so far all count as rounds from here on, and the reference's training is not stored any more.
            self.rounds_done = self.steps_done
            self.schedule = replace(self.schedule, rounds=self.rounds_done)
            self.trains = False
            self.log.lap("prepare update")
            self.write_config()
            self.store.clock.ring()
        else:
            self.schedule = replace(self.schedule, update_steps=0)
        return self.state_dict()

    def finish(self) -> GroundResult:
        placements, _ = self.verdict
        model = self.folder / JOINED
        if self.update is None:
            self.views = Views(model, 0, self.views.max_pixels, self.views.scale)
            self.report.commands["Train"] = command("ns-train", "splat", "--data", model)
        else:
            assert self.before is not None
            self.splat = self.update.course.whole()
            figures = self.findings["figures"] | report_update(self.report, self.update, self.before, self.splat)
            self.findings = self.findings | {"figures": figures, "colours": self.reference.colours_of(self.splat)}
            self.report.files["Splat"] = self.folder / "splat.ply"
        self.report.files["Model"] = model
        return GroundResult(**vars(super().finish()), placements=placements, model=model)

    # The rest is bookkeeping: the count of steps, checkpoints and names.

    @cached_property
    def dino(self) -> Dino:
        return Dino(self.device, self.options.feature_model)

    @property
    def steps(self) -> int:
        update_steps = self.update.course.steps if self.update else self.schedule.update_steps
        return (self.course.steps if self.trains else 0) + self.schedule.rounds + update_steps

    @property
    def steps_done(self) -> int:
        updated = self.update.course.step if self.update else 0
        return (self.course.step if self.trains else 0) + self.rounds_done + updated

    def reschedule(self, steps: int) -> None:
        """The reference's training takes up the change, or else the update, or else the rounds."""
        plan = self.schedule
        if self.trains and self.course.step < self.course.steps:
            self.course.reschedule(max(self.course.step + 1, steps - plan.rounds - plan.update_steps))
        if self.update:
            self.update.course.reschedule(steps - plan.rounds)
        elif plan.update_steps:
            self.schedule = replace(plan, update_steps=max(1, plan.update_steps + steps - self.steps))
        else:
            self.schedule = replace(plan, rounds=max(1, plan.rounds + steps - self.steps))

    def is_sound(self) -> bool:
        return self.update.course.is_sound() if self.update else not self.trains or super().is_sound()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() if self.trains else Job.state_dict(self)
        plan = self.schedule
        before_update = self.steps_done - (self.update.course.step if self.update else 0)
        return state | {
            "course": {"training": state.get("course"), "placing_steps": plan.rounds, "step": before_update},
            "ground": {"version": 1, "inputs": self.inputs.stored(self.folder), "searches": self.searches},
            "update": {
                "steps": plan.update_steps,
                "budget": plan.budget,
                "begun": self.update and self.update.state_dict(),
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        _require_solvers()
        update = state.get("update", {"steps": 0, "budget": None, "begun": None})
        finished = Path(state["views"]["path"]).name == JOINED and state["pipeline"].get("findings")
        own_views = None if finished or update["begun"] else self.views.path
        self.inputs = Inputs.restored(state["ground"]["inputs"], StoredPaths(self).located, own_views)
        self.searches = state["ground"]["searches"] or [None] * len(self.inputs.collections)
        self.trains = state["course"]["training"] is not None
        if self.trains:
            super().load_state_dict(state | {"course": state["course"]["training"]})
        else:
            Job.load_state_dict(self, state)
        self.schedule = Schedule(state["course"]["placing_steps"], update["steps"], update["budget"])
        self.rounds_done = state["course"]["step"] - (self.course.step if self.trains else 0)
        if update["begun"]:
            assert self.before is not None
            self.update = Update.restored(update["begun"], self.before, self.views, self.options.seed)

    def splat_capture(self) -> tuple[Path | None, bool]:
        return super().splat_capture() if self.update else (self.inputs.capture, self.inputs.rendered)

    def run_name(self) -> str:
        return name_of(next(iter(self.options.collections), None))

    def refusal_facts(self) -> dict[str, Any]:
        reason = "the run ended before it was placed"
        return {"transforms": [Placement.refused(path, reason).entry() for path in self.options.collections]}


def _require_solvers() -> None:
    require("pycolmap", "Placing collections")
    require("poselib", "Placing collections")


def _stored(outcome: Outcome) -> Any:
    """An empty list stands for a collection that cannot be looked for."""
    return outcome.search.stored() if outcome.search else []
