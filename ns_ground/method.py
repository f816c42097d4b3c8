"""Scene grounding: distil features onto a reference, then initialise, optimise and verify each collection's place."""

from __future__ import annotations

import math
import shutil
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch

from ns_ground import grounding
from ns_ground.export import JOINED, SEPARATE, export
from ns_ground.findings import findings
from ns_ground.initialisation.lightglue import LightGlue
from ns_ground.inputs import Inputs, read_inputs
from ns_ground.options import DEFAULT_FEATURES, ROUNDS, GroundOptions
from ns_ground.reference import Reference, distil
from ns_ground.report import fill_report
from ns_ground.views import chosen_views
from ns_splat import ranks
from ns_splat.align.placement import Placement, placement_facts
from ns_splat.errors import InputError
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.splats import write_splat
from ns_splat.job.base import Job, StepFigures, name_of
from ns_splat.job.checkpoints import find_checkpoint
from ns_splat.job.results import Result
from ns_splat.job.views import Views
from ns_splat.method import SplatJob
from ns_splat.optional import require
from ns_splat.progress import say, working
from ns_splat.report import command
from ns_splat.vision.features import Dino

_MAX_ROUNDS = 60  # More gain nothing, so further steps pass without one.


@dataclass(frozen=True, eq=False)
class GroundResult(Result):
    placements: list[Placement]
    """One for each collection, in the order given."""
    model: Path
    """The COLMAP capture of all placed collections."""


class GroundJob(SplatJob):
    """Its steps train the reference, if that is no splat yet, and then place the collections."""

    RESULTS = (JOINED, SEPARATE)
    options: GroundOptions
    trains = False
    rounds_done = 0

    def prepare(self) -> None:
        _require_solvers()
        self.inputs, gaussians = read_inputs(self, self.options)
        self.searches: list[Any] = [None] * len(self.inputs.collections)
        # What would fail after the reference's training fails before it.
        if self.options.search == "lightglue":
            LightGlue(self.device, self.options.match_model)
        for collection in self.inputs.collections:
            collection.compared_photos(DEFAULT_FEATURES, self.device)
        total = self.options.max_num_iterations
        if gaussians is None:
            _ = self.dino.model
            self.trains = True
            self.rounds = min(ROUNDS, math.ceil(total / 2)) if total else ROUNDS
            self.start_course(*self.seeded(), total and total - self.rounds)
        else:
            self.splat = gaussians
            self.rounds = total or ROUNDS

    @cached_property
    @working("Distilling features onto the reference")
    def reference(self) -> Reference:
        shots = read_capture(self.inputs.capture).without(self.views.capture.unused_names).split(0)[0]
        if self.inputs.rendered:
            photos = load_photos(shots, DEFAULT_FEATURES.max_pixels)
        else:
            photos = chosen_views(self.background, shots)
        if not photos:
            raise InputError(f"{self.inputs.source}: the photos of {self.inputs.capture} show nothing of it")
        reference = distil(self.background, photos, self.dino)
        self.log.lap("distil")
        return reference

    @cached_property
    def outcomes(self) -> list[grounding.Outcome]:
        """Initialises the collections. The ranks share out the searches, and a checkpoint keeps each that ends."""
        reference = self.reference

        @cache
        def initialised(index: int) -> grounding.Outcome:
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
        with self.unlocked():
            searches = [outcome.search for outcome in self.outcomes if outcome.search]
            taken = min(self.rounds, _MAX_ROUNDS)
            if self.rounds_done * taken % self.rounds < taken:
                time = self.rounds_done / self.rounds
                moved = ranks.shared_out(searches, lambda search: search.advance(time), "Descending")
                for search, hypotheses in zip(searches, moved, strict=True):
                    search.hypotheses = hypotheses
                self.searches = [_stored(outcome) for outcome in self.outcomes]
                self.findings = findings(self.reference, self.outcomes)
        self.rounds_done += 1
        self.log.lap("descend")
        error = torch.tensor([search.hypotheses[0].error for search in searches if search.hypotheses] or [0.0]).mean()
        return StepFigures(error, {"feature_error": error}, {})

    def finish(self) -> GroundResult:
        for outcome in self.outcomes:
            grounding.verify(outcome)
        grounding.tie(self.outcomes, self.options.placing)
        self.log.lap("refine")
        self.findings = findings(self.reference, self.outcomes)
        placements = fill_report(self.report, self.reference, self.outcomes)
        self.report.facts |= placement_facts(placements, self.inputs.source, self.inputs.capture)
        placed = [(each.collection, each.world_from_source) for each in self.outcomes if each.world_from_source]
        if not placed:
            if self.trains:
                write_splat(self.background, self.folder / "reference.ply")
                say(f"The trained reference is kept, for another try: {self.folder / 'reference.ply'}")
            raise InputError(" ".join(self.report.failures))
        export(self.folder, placed)
        self.views = Views(self.folder / JOINED, 0, self.views.max_pixels, self.views.scale)
        self.report.files["Model"] = self.views.path
        self.report.commands["Train"] = command("ns-train", "splat", "--data", self.views.path)
        return GroundResult(**vars(super().finish()), placements=placements, model=self.views.path)

    # The rest is bookkeeping: the count of steps, checkpoints and names.

    @cached_property
    def dino(self) -> Dino:
        return Dino(self.device, self.options.feature_model)

    @property
    def steps(self) -> int:
        return (self.course.steps if self.trains else 0) + self.rounds

    @property
    def steps_done(self) -> int:
        return (self.course.step if self.trains else 0) + self.rounds_done

    def reschedule(self, steps: int) -> None:
        """The training takes up the change, unless it is over."""
        if self.trains and self.course.step < self.course.steps:
            self.course.reschedule(max(self.course.step + 1, steps - self.rounds))
        self.rounds = max(1, self.rounds + steps - self.steps)

    def is_sound(self) -> bool:
        return not self.trains or super().is_sound()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() if self.trains else Job.state_dict(self)
        return state | {
            "course": {"training": state.get("course"), "placing_steps": self.rounds, "step": self.steps_done},
            "ground": {"version": 1, "inputs": self.inputs.stored(self.folder), "searches": self.searches},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        _require_solvers()
        finished = Path(state["views"]["path"]).name == JOINED and state["pipeline"].get("findings")
        self.inputs = Inputs.restored(state["ground"]["inputs"], self._located, None if finished else self.views.path)
        self.searches = state["ground"]["searches"] or [None] * len(self.inputs.collections)
        self.trains = state["course"]["training"] is not None
        if self.trains:
            super().load_state_dict(state | {"course": state["course"]["training"]})
        else:
            Job.load_state_dict(self, state)
        self.rounds = state["course"]["placing_steps"]
        self.rounds_done = state["course"]["step"] - self.steps_done

    def _located(self, stored: str) -> Path:
        """A relative path lay in the folder of the run that is resumed. This run gets a copy."""
        if not (self.folder / stored).exists() and not Path(stored).is_absolute():
            checkpoint = self.options.load_checkpoint or find_checkpoint(self.options.load_dir or Path(), None)
            top = Path(stored).parts[0]
            shutil.copytree(checkpoint.parents[1] / top, self.folder / top, dirs_exist_ok=True)
        return self.folder / stored

    def splat_capture(self) -> tuple[Path | None, bool]:
        return self.inputs.capture, self.inputs.rendered

    def run_name(self) -> str:
        return name_of(next(iter(self.options.collections), None))

    def refusal_facts(self) -> dict[str, Any]:
        reason = "the run ended before it was placed"
        return {"transforms": [Placement.refused(path, reason).entry() for path in self.options.collections]}


def _require_solvers() -> None:
    require("pycolmap", "Placing collections")
    require("poselib", "Placing collections")


def _stored(outcome: grounding.Outcome) -> Any:
    """An empty list stands for a collection that cannot be looked for."""
    return outcome.search.stored() if outcome.search else []
