"""Graph-GSReg from end to end: scene graphs, maximum-clique registration, drift, merging, test-time optimisation."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor

from ns_graphreg import results
from ns_graphreg.drift.placing import place
from ns_graphreg.fusion.optimisation import BlendingFit, blending_stage, blending_steps, thinning_stage, untouched
from ns_graphreg.fusion.selection import distance_cut, select
from ns_graphreg.fusion.supervision import views_of
from ns_graphreg.fusion.union import Placed, union
from ns_graphreg.inputs import Inputs, models_of, read_inputs
from ns_graphreg.options import GraphRegOptions
from ns_graphreg.plugin.report import fill_report
from ns_graphreg.register import Layout
from ns_graphreg.search import search
from ns_graphreg.thresholds import FUSION
from ns_splat.align.placement import Placement
from ns_splat.errors import InputError
from ns_splat.job.results import Result
from ns_splat.method import SplatJob
from ns_splat.scene.gaussians import Gaussians
from ns_splat.training.budget import parse_budget
from ns_splat.training.course import Course, Stage

logger = logging.getLogger("ns_splat.graphreg")


@dataclass(frozen=True, eq=False)
class GraphRegResult(Result):
    placements: list[Placement]
    """Each input's `world_from_source`, or the reason why it was left out."""


class GraphRegJob(SplatJob):
    options: GraphRegOptions
    splat: Gaussians[Tensor]
    before: Gaussians[Tensor]
    """The plain union."""

    RESULTS = (results.ALIGNED,)

    def prepare(self) -> None:
        options = self.options
        placed = self._place()
        parts = list(placed.values())
        labels = [str(index + 1) for index in placed]
        merging = not options.align_only and len(parts) > 1
        evidence = select(parts, FUSION) if merging else []
        self.log.lap("select")
        training, held_out = views_of(parts, labels, evidence, FUSION)
        self.views = self.keep_views(training, held_out, generated=not any(part.photos for part in parts))
        self.log.lap("views")

        self.before = union([part.gaussians for part in parts])
        if options.align_only and len({part.gaussians.antialiased for part in parts}) > 1:
            logger.warning("Only some inputs are antialiased. splat.ply has one mode; each of aligned/ has its own.")
        if not merging:
            return self.start_course(self.before, len(self.before), steps=0)
        kept = distance_cut(parts) if options.ablation.fusion == "cut" else [each.kept() for each in evidence]
        merged = union(kept)
        if options.rasterize_mode is not None:
            merged = replace(merged, antialiased=options.rasterize_mode == "antialiased")
        if options.budget and (budget := parse_budget(options.budget, len(self.before))) < len(merged):
            return self.start_course(merged, budget)
        views = [[view for view in training if view.name.startswith(f"{label}-")] for label in labels]
        self.findings["untouched"] = untouched(merged, list(map(len, kept)), parts, views, FUSION).cpu()
        self.start_course(merged, len(merged))

    def stages(self) -> list[Stage]:
        """A merge that was thinned to a budget leaves nothing untouched."""
        if "untouched" in self.findings:
            return [blending_stage(with_photos=not self.views.generated)]
        return [thinning_stage(self.views.train_cameras, self.options.ablation.fusion == "voxels", FUSION)]

    def default_steps(self, stages: Sequence[Stage], budget: int) -> int:
        steps = super().default_steps(stages, budget)
        if "untouched" not in self.findings:
            return steps
        return min(steps, blending_steps(len(self.views.train_cameras), not self.views.generated, self.device))

    def new_course(self, gaussians: Gaussians[Tensor], stages: Sequence[Stage], steps: int, budget: int) -> Course:
        if "untouched" not in self.findings:
            return super().new_course(gaussians, stages, steps, budget)
        fit = partial(BlendingFit, held=self.findings["untouched"])
        return Course(gaussians, self.targets(), stages, steps, budget, fit)

    def finish(self) -> GraphRegResult:
        if self.options.align_only:
            results.write_aligned(self.folder, self.before, self.findings)
        fill_report(self, merged=self.steps > 0)
        self.log.lap("evaluate")
        return GraphRegResult(**vars(super().finish()), placements=results.placements_in(self.findings))

    def _place(self) -> dict[int, Placed]:
        """The inputs that register, in the first one's frame. What registration rendered is freed on return."""
        options = self.options
        options.refuse_ignored()
        for path in options.splats:
            if path.resolve().is_relative_to(self.folder / results.ALIGNED):
                raise InputError(f"{path}: it is an input of this run, and inputs are never overwritten")
        inputs = read_inputs(options, self.device)
        layout = self._register(inputs)
        self.stop.unsaved = True

        gains = {} if options.align_only else layout.gains
        placed = place(inputs.parts, layout, gains, bend=not (options.rigid or options.align_only))
        self.log.lap("drift")
        self.findings = results.findings_of(options, inputs, layout, placed)
        for source, part in ((inputs.sources[index], inputs.parts[index]) for index in placed):
            self.foreign_split |= source.foreign_split and bool(part.held_out)
        return placed

    def _register(self, inputs: Inputs) -> Layout:
        self.log.lap("load")
        return search(inputs.parts, inputs.starts, self.options, models_of(self.options, self.device), self.log.lap)

    def assist(self) -> None:
        self._register(read_inputs(self.options, self.device))

    def reschedule(self, steps: int) -> None:
        if steps and not self.steps:
            raise InputError("the run that is resumed merged nothing, so it cannot be trained further")
        super().reschedule(steps)

    def run_name(self) -> str:
        return "merged"

    def refusal_facts(self) -> dict[str, Any]:
        reason = "the run ended before it was placed"
        return {"transforms": [Placement.refused(path, reason).entry() for path in self.options.splats]}
