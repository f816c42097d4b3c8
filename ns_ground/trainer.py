"""`ns-train ground`."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pycolmap  # noqa: F401  Its import takes over SIGTERM, so it must come before the run's handler.
import torch

from ns_ground import grounding
from ns_ground.export import JOINED, SEPARATE, export
from ns_ground.findings import findings
from ns_ground.inputs import Inputs, read_inputs
from ns_ground.lightglue import LightGlue
from ns_ground.options import ROUNDS
from ns_ground.photos import MAX_PIXELS
from ns_ground.reference import Reference, distil
from ns_ground.reporting import tell
from ns_ground.schedule import Schedule
from ns_ground.views import chosen_views
from ns_splat import ranks
from ns_splat.errors import InputError
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.splats import write_splat
from ns_splat.host.console import say
from ns_splat.host.results import command
from ns_splat.host.trainer import SplatTrainer
from ns_splat.progress import working
from ns_splat.training.course import Stage
from ns_splat.vision.features import Dino

if TYPE_CHECKING:
    from ns_ground.config import GroundTrainerConfig


class GroundTrainer(SplatTrainer):
    """The run's capture is the reference's until the collections are placed, and then their joined model."""

    config: GroundTrainerConfig
    course: Any
    """A `Schedule`, except while the base class makes or steps the reference's `Course`."""
    RESULTS = (JOINED, SEPARATE)

    @cached_property
    def dino(self) -> Dino:
        return Dino(torch.device(self.config.machine.device_type), self.config.feature_model)

    @cached_property
    @working("Distilling features onto the reference")
    def reference(self) -> Reference:
        gaussians, shots = self.pipeline.model.gaussians, read_capture(self.inputs.capture).shots
        photos = load_photos(shots, MAX_PIXELS) if self.inputs.rendered else chosen_views(gaussians, shots)
        if not photos:
            raise InputError(f"{self.inputs.source}: the photos of {self.inputs.capture} show nothing of it")
        reference = distil(gaussians, photos, self.dino)
        self.journal.lap("distil")
        return reference

    @cached_property
    def outcomes(self) -> list[grounding.Outcome]:
        """Every rank has them all, and searches for its share. Each search that ends is kept."""
        inputs, reference, options = self.inputs, self.reference, self.config.options()
        begun: dict[int, grounding.Outcome] = {}

        def begin(index: int) -> Any:
            collection = inputs.collections[index]
            with working(f"Looking for {collection.name}"):
                found = grounding.begin(reference, collection, inputs.starts[index], options, self._searches[index])
            begun[index] = found
            return found.search and found.search.stored()

        waiting = [index for index, stored in enumerate(self._searches) if stored is None]
        for first in range(0, len(waiting), ranks.count()):
            batch = waiting[first : first + ranks.count()]
            for index, stored in zip(batch, ranks.shared_out(batch, begin, "Searching"), strict=True):
                self._searches[index] = stored
            self.journal.lap("search")
            if any(self._searches[index] for index in batch):
                self.save_checkpoint()
            self.stop_if_asked()
        for index in sorted(set(range(len(self._searches))) - begun.keys()):
            begin(index)
        return [begun[index] for index in sorted(begun)]

    def read_input(self) -> None:
        config = self.config
        self.inputs, self._splat = read_inputs(config, self.dino)
        self._searches: list[Any] = [None] * len(self.inputs.collections)
        config.reference = config.reference or config.data  # For --load-config, as `data` becomes the joined model.
        config.use_capture(self.inputs.capture)
        # What would fail after the reference's training fails before it.
        if config.search == "lightglue":
            _ = LightGlue(self.dino.device, config.match_model).model
        if self._splat is None:
            _ = self.dino.model
        for collection in self.inputs.collections:
            grounding.photos_of(collection, self.dino.device)

    def step_count(self, stages: list[Stage]) -> int:
        return super().step_count(stages) - (self._placing_steps() if self.config.max_num_iterations else 0)

    def begin(self) -> None:
        if self._splat is None:
            super().begin()
            self.course = Schedule(self.course, self._placing_steps())
        else:
            self.show(self._splat)
            self.course = Schedule(None, self.config.max_num_iterations or ROUNDS)

    def _placing_steps(self) -> int:
        return min(ROUNDS, math.ceil((self.config.max_num_iterations or 2 * ROUNDS) / 2))

    def stored(self) -> dict[str, Any]:
        searches = self._searches
        if "outcomes" in self.__dict__:
            searches = [outcome.search and outcome.search.stored() for outcome in self.outcomes]
        trained = {} if self.course.training is None else super().stored()
        return {"ground": {"version": 1, "inputs": self.inputs.stored(), "searches": searches}, **trained}

    def resume(self, state: dict[str, Any]) -> None:
        self.inputs = Inputs.restored(state["ground"]["inputs"])
        self._searches = state["ground"]["searches"] or [None] * len(self.inputs.collections)
        if self.inputs.rendered and self.config.data and self.config.data.name != JOINED:  # The run's copy of them.
            self.inputs = replace(self.inputs, capture=self.config.data)
        stored, training = state["course"], None
        if stored["training"] is not None:
            super().resume(state | {"course": stored["training"]})
            training = self.course
        self.course = Schedule(training, stored["placing_steps"], stored["step"])

    def is_sound(self) -> bool:
        return self.course.training is None or bool(self.course.training.is_sound())

    def splat_capture(self) -> tuple[Path | None, bool]:
        return self.inputs.capture, self.inputs.rendered

    def train_iteration(self, step: int) -> Any:
        schedule: Schedule = self.course
        if schedule.training is not None and schedule.step < schedule.training_steps:
            self.course = schedule.training
            try:
                return super().train_iteration(step)
            finally:
                self.course, schedule.step = schedule, schedule.training.step
        with self.unlocked():
            searched, time = [outcome for outcome in self.outcomes if outcome.search], schedule.round()
            if time is not None:
                self._descend(searched, time)
                self._show_findings()
        errors = [each.search.hypotheses[0].error for each in searched if each.search and each.search.hypotheses]
        loss = torch.tensor(errors or [0.0]).mean()
        self.journal.lap("descend")
        schedule.step += 1
        return loss, {"feature_error": loss}, {}

    def _descend(self, outcomes: list[grounding.Outcome], time: float) -> None:
        def advanced(outcome: grounding.Outcome) -> Any:
            grounding.advance([outcome], time)
            return outcome.search and outcome.search.hypotheses

        for outcome, hypotheses in zip(outcomes, ranks.shared_out(outcomes, advanced, "Descending"), strict=True):
            assert outcome.search is not None
            outcome.search.hypotheses = hypotheses

    def _follow(self) -> None:
        super()._follow()
        if not self.stop.agreed:  # Resumed with no step left, rank 0 would otherwise search alone, and wait.
            _ = self.outcomes

    def conclude(self) -> None:
        config, account, gaussians = self.config, self.account, self.pipeline.model.gaussians
        grounding.finish(self.reference, self.outcomes)
        self.journal.lap("refine")
        self._show_findings()
        tell(account, gaussians, self.outcomes)
        account.scored = False
        account.facts["frame"] = {"source": str(self.inputs.source), "capture": str(self.inputs.capture)}
        placed = [(each.collection, each.world_from_source) for each in self.outcomes if each.world_from_source]
        if not placed:
            if self.course.training is not None:
                write_splat(gaussians, self.base_dir / "reference.ply")
                say(f"The trained reference is kept, for another try: {self.base_dir / 'reference.ply'}")
            raise InputError(" ".join(account.failures))
        export(self.base_dir, placed)
        config.use_capture(self.base_dir / JOINED)
        config.max_num_iterations = self.course.steps
        self.pipeline.datamanager = config.pipeline.datamanager.setup(device=self.device)
        config.write()
        account.files["Model"] = self.base_dir / JOINED
        account.commands["Train"] = command("ns-train", "splat", "--data", config.data)

    def _show_findings(self) -> None:
        model = self.pipeline.model
        model.findings = findings(self.reference, self.outcomes)
        model.panel.show(model.findings)
