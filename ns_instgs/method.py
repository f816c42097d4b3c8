"""InstGS from end to end: take a splat or train one, find its repeats, merge them, and fine-tune all together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from ns_instgs import finding
from ns_instgs.course import FINE_TUNE, RESIZE, InstancingCourse
from ns_instgs.options import SEARCH_OPTIONS, SHARED_MESHES, InstgsOptions
from ns_instgs.report import add_savings
from ns_instgs.templates.checkpoint import packed_template, unpacked_template
from ns_instgs.templates.options import FineTuneOptions
from ns_splat import ranks
from ns_splat.errors import InputError
from ns_splat.files.inputs import INSTANCED
from ns_splat.files.runs import load_splat
from ns_splat.files.splats import write_shared_meshes, write_splat
from ns_splat.improving import ImprovingJob
from ns_splat.job.base import StepFigures
from ns_splat.job.options import flag
from ns_splat.job.results import Result
from ns_splat.job.runner import resume_command
from ns_splat.progress import say, working
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.training.course import Stage

_REFRESH = 25  # Steps between the roundings of the templates that the viewer shows.


@dataclass(frozen=True, eq=False)
class InstgsResult(Result):
    scene: InstancedScene[Tensor]
    """The content of `scene.instgs`. It has no templates if nothing repeats."""
    before: Gaussians[Tensor]
    """The plain splat that was searched: the input, or the one that was trained first."""


class InstgsJob(ImprovingJob):
    options: InstgsOptions
    course: InstancingCourse
    RESULTS = (INSTANCED, SHARED_MESHES)

    def prepare(self) -> None:
        options = self.options
        if options.splat is None:
            self.views = self.open_capture(options.data)
            self._check_search()
            return self.start_course(*self.seeded())
        options.refuse_unused("no splat is trained from seed points", "rim")
        source = load_splat(options.splat)
        if options.masks is not None and options.data is None and source.capture is None:
            raise InputError(f"{options.splat}: it brings no photos for --masks to lie on; name them with --data")
        budget = self.budget_for(source.gaussians)
        gaussians = self.take_input(source)
        if self.views.generated:
            options.refuse_unused("without photos the background is left as it is", "background_share")
        self._check_search()
        self.start_course(gaussians, budget)

    def stages(self) -> list[Stage]:
        if self.options.splat is None:
            return [*super().stages(), FINE_TUNE]
        return [FINE_TUNE] if self.options.budget is None else [RESIZE, FINE_TUNE]

    def step(self) -> StepFigures:
        course = self.course
        if course.awaits_repeats:
            with self.unlocked():
                self._initialise_templates()
        if course.step >= course.steps:  # Nothing repeats.
            return StepFigures(torch.zeros(()), {}, {})
        if course.step % _REFRESH == 0:
            self._snapshot.cache_clear()
        return super().step()

    def _initialise_templates(self) -> None:
        """The paper's first phase. Rank 0 does it, and the others take its state."""
        course = self.course
        if not ranks.rank():
            repeats = self._find_repeats()
            self.log.lap("find")
            with working("Merging copies"):
                course.share(repeats, self.options.seed)
        state = ranks.from_first(course.state_dict())
        if ranks.rank():
            course.load_state_dict(state)
        self.before = course.stage_input
        self.splat = course.scene
        self.log.lap("merge")
        self.save_checkpoint()

    def finish(self) -> InstgsResult:
        outcome = self.course.outcome()
        before = self.before = self.course.stage_input
        scene = self.splat = outcome.scene
        add_savings(self.report, before, outcome, self.views.train_cameras)
        self.findings["bytes_before"] = self.report.facts["bytes_before"]
        self.log.lap("evaluate")
        write_splat(scene, self.folder / INSTANCED)
        (self.folder / SHARED_MESHES).unlink(missing_ok=True)
        if scene.templates:
            write_shared_meshes(scene, self.folder / SHARED_MESHES)
            self.report.files["Instanced"] = self.folder / INSTANCED
        return InstgsResult(**vars(super().finish()), scene=scene, before=before)

    def new_course(
        self, gaussians: Gaussians[Tensor], stages: Sequence[Stage], steps: int, budget: int
    ) -> InstancingCourse:
        tuning = FineTuneOptions(
            template_share=self.options.template_share,
            background_share=self.options.background_share,
            rendered=self.views.generated,
        )
        return InstancingCourse(gaussians, self.targets(), stages, steps, budget, tuning)

    def shown(self) -> Any:
        """During fine-tuning, a function that gives the scene. Templates leave their device only if it is drawn."""
        return self._snapshot if self._fine_tuning else self.splat

    def state_dict(self) -> dict[str, Any]:
        if self._fine_tuning:
            self.splat = self.course.scene
        state = super().state_dict()
        templates = self.splat.templates if isinstance(self.splat, InstancedScene) else ()
        state["pipeline"]["templates"] = [packed_template(template) for template in templates]
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.splat = InstancedScene(self.background, tuple(map(unpacked_template, state["pipeline"]["templates"])))
        asked = self.options.plain()
        changed = [name for name in SEARCH_OPTIONS if (asked[name] or None) != (state["options"][name] or None)]
        if changed and self.course.found is not None:
            raise InputError(f"the run that is resumed has finished its search, so {flag(changed[0])} cannot change")

    def refusal_facts(self) -> dict[str, Any]:
        return {"templates": [], "bytes_before": 0, "bytes_after": 0}

    @property
    def _fine_tuning(self) -> bool:
        """Whether a step has left only the trained part of the background in `splat`."""
        return self.course.found is not None and not isinstance(self.splat, InstancedScene)

    @cached_property
    def _snapshot(self) -> Any:
        return cache(lambda: self.course.scene)

    @property
    def _search(self) -> finding.Search:
        options = self.options
        return finding.Search(
            options.prompt or None, options.masks, options.sam, options.feature_model, options.detector
        )

    def _check_search(self) -> None:
        finding.check_search(self._search, [shot.name for shot in self.views.train_shots])

    @working("Finding repeats")
    def _find_repeats(self) -> list[finding.Repeat]:
        lenses = {shot.name: shot.lens for shot in self.views.train_shots}
        try:
            return finding.find_repeats(self.course.gaussians, self.views.train_photos, self._search, lenses)
        except InputError:
            if self.steps_done:
                say(f"The trained splat is kept. To search again: {resume_command(self)}")
            raise
