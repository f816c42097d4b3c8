"""`ns-train instgs`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ns_instgs import account, finding
from ns_instgs.config import SHARED_MESHES, InstgsTrainerConfig
from ns_instgs.course import FINE_TUNE, RESIZE, InstancingCourse
from ns_instgs.templates.options import FineTuneOptions
from ns_splat import ranks
from ns_splat.errors import InputError
from ns_splat.files.inputs import INSTANCED
from ns_splat.files.splats import is_instanced, write_shared_meshes, write_splat
from ns_splat.host import results
from ns_splat.host.console import say
from ns_splat.host.improving import ImprovingTrainer
from ns_splat.progress import working
from ns_splat.scene.gaussians import Gaussians
from ns_splat.training.course import Stage
from ns_splat.training.targets import Targets

_REFRESH = 25  # Steps between the roundings of the templates that the viewer shows.


class InstgsTrainer(ImprovingTrainer):
    config: InstgsTrainerConfig
    course: InstancingCourse
    RESULTS = (INSTANCED, SHARED_MESHES)

    def read_input(self) -> None:
        config = self.config
        if config.splat is None:
            return
        source = self.read_splat(config.splat)
        if config.data is None:
            if config.masks is not None:
                raise InputError(f"{config.splat}: it brings no photos for --masks to lie on; name them with --data")
            self.stand_in(config.splat, source)

    def stages(self) -> list[Stage]:
        if self.config.splat is None:
            return [*super().stages(), FINE_TUNE]
        return [FINE_TUNE] if self.config.budget is None else [RESIZE, FINE_TUNE]

    def begin(self) -> None:
        from ns_instgs.finding.search import check_search

        check_search(self.config.search(), [shot.name for shot in self.pipeline.datamanager.train_shots])
        super().begin()
        plain = self.course
        self.course = self._course(plain.gaussians, plain.targets, plain.steps)

    def resume(self, state: dict[str, Any]) -> None:
        self.budget = state["budget"]
        self.course = self._course(self.pipeline.model.scene.background, self._targets(), 1)
        self.course.load_state_dict(state["course"])

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]]:
        course, model = self.course, self.pipeline.model
        if course.awaits_repeats:
            with self.unlocked():
                self._search()
        found: tuple[Tensor, dict[str, Tensor], dict[str, Any]] = torch.zeros(()), {}, {}
        if course.step < course.steps:
            shown = model.scene
            found = super().train_iteration(step)
            if course.found is not None:
                model.scene = shown if course.step % _REFRESH else course.scene
        return found

    def conclude(self) -> None:
        model, config, folder = self.pipeline.model, self.config, self.config.get_base_dir()
        outcome = self.course.outcome()
        model.before, model.scene = self.course.stage_input, outcome.scene
        account.add_to(self.account, model.before, outcome, self.pipeline.datamanager.train_cameras)
        model.findings["bytes_before"] = self.account.facts["bytes_before"]
        self.journal.lap("evaluate")
        write_splat(model.scene, folder / INSTANCED)
        (folder / SHARED_MESHES).unlink(missing_ok=True)
        if model.scene.templates:
            write_shared_meshes(model.scene, folder / SHARED_MESHES)
            self.account.files["Instanced"] = folder / INSTANCED
        if config.output is not None and is_instanced(config.output):  # The host would write the expanded scene.
            write_splat(model.scene, config.output)
            self.account.files["Copy"] = config.output
            config.output = None

    def _search(self) -> None:
        """Rank 0 searches and merges, and the others take its state."""
        course, model = self.course, self.pipeline.model
        if not ranks.rank():
            repeats = self._repeats()
            self.journal.lap("find")
            with working("Merging copies"):
                course.share(repeats, self.config.machine.seed)
        state = ranks.from_first(course.state_dict())
        if ranks.rank():
            course.load_state_dict(state)
        model.before, model.scene = course.stage_input, course.scene
        self.journal.lap("merge")
        self.save_checkpoint()

    @working("Finding repeats")
    def _repeats(self) -> list[finding.Repeat]:
        course = self.course
        lenses = {shot.name: shot.lens for shot in self.pipeline.datamanager.train_shots}
        try:
            return finding.find_repeats(course.gaussians, course.targets.photos, self.config.search(), lenses)
        except InputError:
            if course.step:
                say(f"The trained splat is kept. To search again: {results.resume_command(self.config)}")
            raise

    def _course(self, gaussians: Gaussians[Tensor], targets: Targets, steps: int) -> InstancingCourse:
        tuning = FineTuneOptions(template_share=self.config.template_share, rendered=self.generated)
        return InstancingCourse(gaussians, targets, self.stages(), steps, self.budget, tuning)
