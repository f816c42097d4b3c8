"""Graph-GSReg from end to end: scene graphs, maximum-clique registration, voxel merging, test-time optimisation."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from ns_graphreg import results
from ns_graphreg.fusion.floaters import distance_cut, without_floaters
from ns_graphreg.fusion.optimisation import default_budget, merge_stage
from ns_graphreg.fusion.supervision import views_of
from ns_graphreg.fusion.union import Placed, union
from ns_graphreg.graph import build_graph, quick_graph
from ns_graphreg.inputs import Inputs, models_of, read_inputs
from ns_graphreg.options import MODEL_OPTIONS, GraphRegOptions
from ns_graphreg.parts import Part
from ns_graphreg.plugin.report import fill_report
from ns_graphreg.register import Layout, register
from ns_graphreg.scene_graph.nodes import SceneGraph
from ns_graphreg.thresholds import FUSION, PairOptions
from ns_splat import ranks
from ns_splat.align.placement import Placement
from ns_splat.errors import InputError
from ns_splat.job.results import Result
from ns_splat.method import SplatJob
from ns_splat.scene.gaussians import Gaussians
from ns_splat.training.budget import parse_budget
from ns_splat.training.course import Stage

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
        self.views = self.keep_views(*views_of(parts, labels, FUSION), generated=not any(part.photos for part in parts))
        self.log.lap("views")

        self.before = union([part.gaussians for part in parts])
        if options.align_only and len({part.gaussians.antialiased for part in parts}) > 1:
            logger.warning("Only some inputs are antialiased. splat.ply has one mode; each of aligned/ has its own.")
        if options.align_only or len(parts) == 1:
            return self.start_course(self.before, len(self.before), steps=0)
        counts = [len(part.gaussians) for part in parts]
        budget = parse_budget(options.budget, sum(counts)) if options.budget else default_budget(counts)
        kept = distance_cut(parts) if options.ablation.fusion == "cut" else without_floaters(parts, FUSION)
        self.start_course(union(kept), budget)

    def stages(self) -> list[Stage]:
        return [merge_stage(self.views.train_cameras, self.options.ablation.fusion == "voxels", FUSION)]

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
        placed = {index: Placed.of(inputs.parts[index], pose, gains.get(index)) for index, pose in layout.poses.items()}
        self.findings = results.findings_of(options, inputs, layout, placed)
        for source, part in ((inputs.sources[index], inputs.parts[index]) for index in placed):
            self.foreign_split |= source.foreign_split and bool(part.held_out)
        return placed

    def _register(self, inputs: Inputs) -> Layout:
        """Keypoints are tried first, unless the options ask for objects, as they need no model."""
        options = self.options
        nodes = options.ablation.nodes
        self.log.lap("load")
        full_graph = partial(build_graph, models=models_of(options, self.device), only_objects=nodes == "objects")

        def graphs_of(parts: list[Part], quick: bool = False) -> list[SceneGraph]:
            self.log.lap("register")
            graphs = ranks.shared_out(parts, quick_graph if quick else full_graph, "Describing splats")
            self.log.lap("graphs")
            return graphs

        quick = nodes in ("auto", "keypoints") and options.given().keys().isdisjoint(MODEL_OPTIONS)
        graphs = graphs_of(inputs.parts, quick)
        pair_options = PairOptions(options.rigid, options.ablation)
        layout = register(inputs.parts, graphs, inputs.starts, pair_options, graphs_of if quick else None)
        self.log.lap("register")
        return layout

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
