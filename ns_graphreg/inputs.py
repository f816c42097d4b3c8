"""What the options name: the splats with their photos, the starts, and the models."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch

from ns_graphreg.options import GraphRegOptions
from ns_graphreg.parts import Part
from ns_graphreg.scene_graph.objects import Embedder
from ns_splat.align.given import read_starts
from ns_splat.errors import InputError
from ns_splat.files.runs import Source, load_splat
from ns_splat.job.views import Views
from ns_splat.scene.similarity import Similarity
from ns_splat.training.budget import parse_budget
from ns_splat.training.defaults import allowance
from ns_splat.training.framing import find_frame
from ns_splat.vision.clip import CLIP, Clip
from ns_splat.vision.features import DINO, Dino
from ns_splat.vision.sam import Sam

logger = logging.getLogger("ns_splat.graphreg")

_FEWEST = 32  # Gaussians in an input


@dataclass(frozen=True, eq=False)
class Inputs:
    sources: list[Source]
    parts: list[Part]
    starts: list[Similarity | None] | None


def read_inputs(options: GraphRegOptions, device: torch.device) -> Inputs:
    """Reads the inputs, and refuses bad ones before any search."""
    sources = [load_splat(path) for path in options.splats]
    if not any(source.capture and source.holdout is None for source in sources):
        options.refuse_unused("no input has photos without a split of its own", "holdout")
    aliases = [(path, source.capture) for path, source in zip(options.splats, sources, strict=True)]
    starts = read_starts(options.start, aliases) if options.start else None
    if options.budget:
        parse_budget(options.budget, sum(len(source.gaussians) for source in sources))
    parts = [_part(path, source, options, device) for path, source in zip(options.splats, sources, strict=True)]
    return Inputs(sources, parts, starts)


def models_of(options: GraphRegOptions, device: torch.device) -> tuple[Sam, Embedder] | None:
    """The models that find and describe objects. They load when they are first used."""
    name = options.feature_model
    embedder = Clip(device, name or CLIP) if options.embedding == "clip" else Dino(device, name or DINO)
    return None if options.ablation.nodes == "keypoints" else (Sam(device, options.sam), embedder)


def _part(path: Path, source: Source, options: GraphRegOptions, device: torch.device) -> Part:
    part = Part(source.gaussians.to(device))
    if len(part.gaussians) < _FEWEST:
        raise InputError(f"{path}: its {len(part.gaussians)} Gaussians are too few to register")
    if source.capture is not None:
        # Unless asked, nothing is held out that the splat may have been trained on.
        holdout = (options.holdout if source.holdout is None else source.holdout) or 0
        pixels = options.max_pixels or allowance(device).max_pixels
        views = Views(source.capture, holdout, pixels, held_out=source.held_out, left_out=source.left_out)
        if find_frame(part.gaussians, views.train_photos, [Similarity()]) is None:
            logger.warning(f"{path} no longer fits the photos of {source.capture}, so it is used without them.")
        else:
            part = Part(part.gaussians, views.train_photos, views.held_out_photos)
    if not any(view.solid.any() for view in part.views):
        raise InputError(f"{path}: it shows nothing solid from any view")
    return part
