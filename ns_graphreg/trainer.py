"""`ns-train graphreg`."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ns_graphreg import findings, merge, telling
from ns_graphreg.config import GraphRegTrainerConfig
from ns_graphreg.graph import SceneGraph, build_graph, quick_graph
from ns_graphreg.objects import Embedder
from ns_graphreg.parts import Part
from ns_graphreg.pipeline import GraphRegPipeline
from ns_graphreg.register import Layout, register
from ns_graphreg.supervision import views_of
from ns_graphreg.union import Placed, union
from ns_splat import ranks
from ns_splat.align.given import read_starts
from ns_splat.align.placement import Placement
from ns_splat.errors import InputError
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.runs import Source, load_splat
from ns_splat.files.splats import write_splat
from ns_splat.host.data import CaptureConfig
from ns_splat.host.trainer import SplatTrainer
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity
from ns_splat.training.budget import parse_budget
from ns_splat.training.course import Stage
from ns_splat.training.defaults import allowance
from ns_splat.training.framing import find_frame
from ns_splat.vision.clip import CLIP, Clip
from ns_splat.vision.features import DINO, Dino
from ns_splat.vision.sam import Sam

logger = logging.getLogger("ns_splat.graphreg")

ALIGNED = "aligned"
_FEWEST = 32  # Gaussians in an input


class GraphRegTrainer(SplatTrainer):
    config: GraphRegTrainerConfig
    pipeline: GraphRegPipeline
    RESULTS = (ALIGNED,)

    def read_input(self) -> None:
        """Registers the splats, and leaves the views to merge by as the run's capture."""
        placed = self._place()
        self._placed = list(placed.values())
        if self.config.align_only and len({part.gaussians.antialiased for part in self._placed}) > 1:
            logger.warning("Only some inputs are antialiased. splat.ply has one mode; each of aligned/ has its own.")
        views = views_of(self._placed, [str(index + 1) for index in placed])
        self.keep_views(*views, generated=not any(part.photos for part in self._placed))
        self.config.holdout = CaptureConfig.holdout
        self.journal.lap("views")

    def _place(self) -> dict[int, Placed]:
        """Notes the findings. What registration rendered is freed on return."""
        config = self.config
        for path in config.splats:
            if path.resolve().is_relative_to(config.get_base_dir() / ALIGNED):
                raise InputError(f"{path}: it is an input of this run, and inputs are never overwritten")
        sources, parts, layout = self._registered()
        self.stop.unsaved = True

        if config.align_only:
            layout = replace(layout, gains={})
        placements = [
            Placement(path, layout.poses.get(index), part.probes, part.size, layout.reason(index), source.capture)
            for index, (path, source, part) in enumerate(zip(config.splats, sources, parts, strict=True))
        ]
        placed = {index: Placed.of(parts[index], pose, layout.gains.get(index)) for index, pose in layout.poses.items()}
        self._findings = findings.of(placements, parts, layout, placed) | {"flags": config.chosen_flags()}
        self._foreign_split = any(sources[index].foreign_split for index in placed)
        return placed

    def assist(self) -> None:
        self._registered()

    def _registered(self) -> tuple[list[Source], list[Part], Layout]:
        config, nodes = self.config, self.config.ablation.nodes
        device = torch.device(config.machine.device_type)
        sources = [load_splat(path) for path in config.splats]
        aliases = [(path, source.capture) for path, source in zip(config.splats, sources, strict=True)]
        starts = read_starts(config.start, aliases) if config.start else None
        if config.budget:
            parse_budget(config.budget, sum(len(source.gaussians) for source in sources))
        parts = [self._part(path, source, device) for path, source in zip(config.splats, sources, strict=True)]
        self.journal.lap("load")

        build = partial(build_graph, models=self._models(device), with_landmarks=nodes != "objects")

        def full_graphs(some: list[Part]) -> list[SceneGraph]:
            self.journal.lap("register")
            return self._graphs(build, some)

        at_once = nodes in ("all", "objects") or (nodes == "auto" and config.names_a_model())
        graphs = self._graphs(build if at_once else quick_graph, parts)
        layout = register(parts, graphs, starts, config.rigid, config.ablation, None if at_once else full_graphs)
        self.journal.lap("register")
        return sources, parts, layout

    def _part(self, path: Path, source: Source, device: torch.device) -> Part:
        config, gaussians = self.config, source.gaussians.to(device)
        if len(gaussians) < _FEWEST:
            raise InputError(f"{path}: its {len(gaussians)} Gaussians are too few to register")
        if source.capture is None:
            part = Part(gaussians)
        else:
            holdout = next(n for n in (source.holdout, config.holdout, CaptureConfig.holdout) if n is not None)
            pixels = config.max_pixels or allowance(device).max_pixels
            part = Part(
                gaussians, *(load_photos(shots, pixels) for shots in read_capture(source.capture).split(holdout))
            )
            if find_frame(gaussians, part.photos, [Similarity()]) is None:
                logger.warning(f"{path} no longer fits the photos of {source.capture}, so it is used without them.")
                part = Part(gaussians)
        if not any(sight.solid.any() for sight in part.sights):
            raise InputError(f"{path}: it shows nothing solid from any view")
        return part

    def _models(self, device: torch.device) -> tuple[Sam, Embedder] | None:
        config, name = self.config, self.config.feature_model
        embedder = Clip(device, name or CLIP) if config.embedding == "clip" else Dino(device, name or DINO)
        return None if config.ablation.nodes == "keypoints" else (Sam(device, config.sam), embedder)

    def _graphs(self, build: Callable[[Part], SceneGraph], parts: list[Part]) -> list[SceneGraph]:
        graphs = ranks.shared_out(parts, build, "Describing splats")
        self.journal.lap("graphs")
        return graphs

    def begin(self) -> None:
        super().begin()
        self.pipeline.model.before, self.pipeline.model.findings = self._union, self._findings
        self.pipeline.foreign_split = self._foreign_split
        del self._placed, self._union

    def first_gaussians(self) -> Gaussians[Tensor]:
        config, splats = self.config, [part.gaussians for part in self._placed]
        self._union = union(splats)
        self.budget = len(self._union)
        if config.align_only or len(splats) == 1:
            return self._union
        default = merge.default_budget(list(map(len, splats)))
        self.budget = parse_budget(config.budget, self.budget) if config.budget else default
        return merge.first_gaussians(self._placed, config.ablation)

    def stages(self) -> list[Stage]:
        return [merge.stage(self.pipeline.datamanager.train_cameras, self.config.ablation)]

    def step_count(self, stages: list[Stage]) -> int:
        return 0 if self.config.align_only or len(self._placed) == 1 else super().step_count(stages)

    def resume(self, state: dict[str, Any]) -> None:
        super().resume(state)
        if not self.course.steps and self.config.max_num_iterations:
            raise InputError("the run that is resumed merged nothing, so it cannot be trained further")

    def _write_aligned(self) -> None:
        model = self.pipeline.model
        (self.base_dir / ALIGNED).mkdir(exist_ok=True)
        for number, splat in findings.sources_in(model.before, model.findings):
            degree = model.findings["inputs"][number - 1].get("sh_degree", splat.sh_degree)
            write_splat(splat.with_sh_degree(degree), self.base_dir / ALIGNED / f"{number}.ply")

    def conclude(self) -> None:
        if self.config.align_only:
            self._write_aligned()
        self.account = telling.account(self.pipeline, merged=self.course.steps > 0)
        self.journal.lap("evaluate")
