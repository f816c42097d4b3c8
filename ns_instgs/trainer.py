"""`ns-train instgs`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ns_instgs import account, finding
from ns_instgs.course import FINE_TUNE, RESIZE, InstancingCourse
from ns_instgs.tuning import Tuning
from ns_instgs.views import own_renders
from ns_splat.errors import InputError
from ns_splat.files.captures import write_capture
from ns_splat.files.inputs import INSTANCED
from ns_splat.files.splats import is_instanced, write_shared_meshes, write_splat
from ns_splat.host import results
from ns_splat.host.console import say
from ns_splat.host.improving import ImprovingTrainer
from ns_splat.scene.gaussians import Gaussians
from ns_splat.training.course import Stage
from ns_splat.training.targets import Targets

if TYPE_CHECKING:
    from ns_instgs.config import InstgsTrainerConfig

logger = logging.getLogger("ns_splat.instgs")

SHARED_MESHES = "instanced.glb"
_VIEWS = "views"
_NOTHING = {"templates": [], "bytes_before": 0, "bytes_after": 0}  # For the report of a refusal.
_REFRESH = 25  # Steps between the roundings of the templates that the viewer shows.


class InstgsTrainer(ImprovingTrainer):
    config: InstgsTrainerConfig
    course: InstancingCourse
    _rendered = False

    def read_input(self) -> None:
        config = self.config
        self.account.facts |= _NOTHING
        if config.splat is None:
            return
        self._check_writes()
        source = self.read_splat(config.splat)
        if config.data is None:
            if config.masks is not None:
                raise InputError(f"{config.splat}: it brings no photos for --masks to lie on; name them with --data")
            logger.info("The splat brings no photos, so its own renders stand in for them. Name a capture with --data.")
            views = own_renders(source.gaussians.to(config.machine.device_type), config.machine.seed)
            if len(views) < 2:
                raise InputError(f"{config.splat}: no views show it, as its Gaussians are too few or too faint")
            write_capture(config.get_base_dir() / _VIEWS, [view for n, view in enumerate(views) if n % 8], views[::8])
            config.use_capture(config.get_base_dir() / _VIEWS)
            self._rendered = True

    def first_gaussians(self) -> Gaussians[Tensor]:
        if self._rendered and self._given:  # Its own renders need no check of its frame.
            return self._given[1].gaussians.to(self.device)
        return super().first_gaussians()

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
        self.account.facts |= _NOTHING
        self._check_writes()
        self.budget, self._rendered = state["budget"], state["rendered"]
        self.course = self._course(self.pipeline.model.scene.background, self._targets(), 1)
        self.course.load_state_dict(state["course"])

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"rendered": self._rendered}

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]]:
        course, model = self.course, self.pipeline.model
        if course.awaits_repeats:
            self._search()
        found: tuple[Tensor, dict[str, Tensor], dict[str, Any]] = torch.zeros(()), {}, {}
        if course.step < course.steps:
            shown = model.scene
            found = super().train_iteration(step)
            if course.found is not None:
                model.scene = shown if course.step % _REFRESH else course.scene
        if course.step == course.steps:
            self.stop_training = True  # Before the host's count, if there is nothing to instance.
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
            self.account.lines.append(f"Instanced: {folder / INSTANCED}")
        if config.output is not None and is_instanced(config.output):  # The host would write the expanded scene.
            write_splat(model.scene, config.output)
            self.account.lines.append(f"Copy:   {config.output}")
            config.output = None

    def _search(self) -> None:
        course, model = self.course, self.pipeline.model
        if course.step:
            self.save_checkpoint()
        lenses = {shot.name: shot.lens for shot in self.pipeline.datamanager.train_shots}
        try:
            repeats = finding.find_repeats(course.gaussians, course.targets.photos, self.config.search(), lenses)
        except InputError:
            if course.step:
                say(f"The trained splat is kept. To search again: {results.resume_command(self.config)}")
            raise
        self.journal.lap("find")
        course.share(repeats, self.config.machine.seed)
        model.before, model.scene = course.stage_input, course.scene
        self.journal.lap("merge")

    def _course(self, gaussians: Gaussians[Tensor], targets: Targets, steps: int) -> InstancingCourse:
        tuning = Tuning(template_share=self.config.template_share, rendered=self._rendered)
        return InstancingCourse(gaussians, targets, self.stages(), steps, self.budget, tuning)

    def _check_writes(self) -> None:
        splat = self.config.splat
        if splat is not None:
            beside = splat.parent if splat.name in (INSTANCED, SHARED_MESHES) else None
            self.config.check_writes([splat, beside])
