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
from ns_splat.files.captures import host_frames, write_capture
from ns_splat.files.runs import INSTANCED, Source, load_splat
from ns_splat.files.splats import is_instanced, write_shared_meshes, write_splat
from ns_splat.host import results
from ns_splat.host.console import say
from ns_splat.host.trainer import SplatTrainer
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity
from ns_splat.training.budget import parse_budget
from ns_splat.training.course import Stage
from ns_splat.training.framing import find_frame
from ns_splat.training.targets import Targets

if TYPE_CHECKING:
    from ns_instgs.config import InstgsTrainerConfig

logger = logging.getLogger("ns_splat.instgs")

SHARED_MESHES = "instanced.glb"
_VIEWS = "views"
_REFRESH = 25  # Steps between the roundings of the templates that the viewer shows.


class InstgsTrainer(SplatTrainer):
    config: InstgsTrainerConfig
    course: InstancingCourse
    _source: Source | None = None
    _rendered = False

    def read_input(self) -> None:
        config = self.config
        if config.splat is None:
            return
        self._check_writes()
        source = self._source = load_splat(config.splat)
        count = len(source.gaussians)
        self.budget = count if config.budget is None else parse_budget(config.budget, count)
        if config.data in (None, source.capture) and config.holdout is None:
            config.holdout = source.holdout
        config.use_capture(config.data or source.capture)
        if config.data is None:
            logger.info("The splat brings no photos, so its own renders stand in for them. Name a capture with --data.")
            views = own_renders(source.gaussians.to(config.machine.device_type), config.machine.seed)
            if len(views) < 2:
                raise InputError(f"{config.splat}: no views show it, as its Gaussians are too few or too faint")
            write_capture(config.get_base_dir() / _VIEWS, [view for n, view in enumerate(views) if n % 8], views[::8])
            config.use_capture(config.get_base_dir() / _VIEWS)
            self._rendered = True

    def first_gaussians(self) -> Gaussians[Tensor]:
        source, self._source = self._source, None
        if source is None:
            return super().first_gaussians()
        data, gaussians = self.pipeline.datamanager, source.gaussians.to(self.device)
        if self._rendered:
            return gaussians
        candidates = [Similarity(), *host_frames(data.capture)]
        capture_from_splat = find_frame(gaussians, data.train_photos, candidates)
        if capture_from_splat is None:
            frames = "in the capture's frame or in one of nerfstudio's"
            raise InputError(f"{self.config.splat}: it does not fit the photos of {self.config.data}, {frames}")
        moved = capture_from_splat is not candidates[0]
        if moved:
            logger.info("The splat is in nerfstudio's normalised frame. The result is in the capture's own.")
        self.pipeline.foreign_split = source.foreign_split or moved or source.holdout not in (None, self.config.holdout)
        return gaussians.transformed(capture_from_splat) if moved else gaussians

    def stages(self) -> list[Stage]:
        if self.config.splat is None:
            return [*super().stages(), FINE_TUNE]
        return [FINE_TUNE] if self.config.budget is None else [RESIZE, FINE_TUNE]

    def begin(self) -> None:
        super().begin()
        plain = self.course
        self.course = self._course(plain.gaussians, plain.targets, plain.steps)

    def resume(self, state: dict[str, Any]) -> None:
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
            self.config.check_writes([splat, beside, splat / INSTANCED])
