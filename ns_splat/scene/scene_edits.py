"""Edits that keep a scene's instances. Each spoils the scene that it is given."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene import harmonics
from ns_splat.scene.axis_flip import AxisFlip
from ns_splat.scene.blocks import for_blocks, joined, keep_in_place, transform_in_place
from ns_splat.scene.gaussians import origin_for
from ns_splat.scene.instanced import POSITION, InstancedScene, Rounded, Template
from ns_splat.scene.similarity import Similarity

logger = logging.getLogger(__name__)

Scene = InstancedScene[np.ndarray]


def transformed(scene: Scene, target_from_source: Similarity) -> Scene:
    templates = tuple(
        replace(template, placements=tuple(target_from_source @ placement for placement in template.placements))
        for template in scene.templates
    )
    if len(scene.background):
        return InstancedScene(transform_in_place(scene.background, target_from_source), templates)
    centres = np.array([placement.translation for template in templates for placement in template.placements])
    return InstancedScene(replace(scene.background, origin=origin_for(centres)), templates)


def mirrored(scene: Scene, flip: AxisFlip) -> Scene:
    background = scene.background
    for_blocks(lambda rows: flip.in_place(background[rows]), len(background))
    signs = np.diag([*flip.xyz, 1.0])
    templates = []
    for template in scene.templates:
        gaussians = template.gaussians()
        flip.in_place(gaussians)
        offsets = template.offsets.decoded()
        offsets[:, POSITION] *= flip.xyz[:, None]
        placements = [Similarity.from_matrix(signs @ each.matrix @ signs) for each in template.placements]
        templates.append(Template.of(gaussians, placements, offsets, template.label))
    return InstancedScene(replace(background, origin=background.origin * flip.xyz + 0.0), tuple(templates))


def united(scenes: Sequence[Scene]) -> Scene:
    """All of them as one, with the origin and render mode of the first."""
    templates = tuple(template for scene in scenes for template in scene.templates)
    return InstancedScene(joined([scene.background for scene in scenes]), templates)


def within_sh_degree(scene: Scene, degree: int) -> Scene:
    """Without the SH bands above `degree`."""
    count = harmonics.coefficient_count(degree)
    templates = tuple(replace(each, harmonics=_contiguous(each.harmonics[:, :count])) for each in scene.templates)
    return InstancedScene(scene.background.with_sh_degree(min(degree, scene.background.sh_degree)), templates)


def thinned(scene: Scene, keep: NDArray[np.bool_], exactly: bool) -> Scene:
    """With only some Gaussians, which `keep` marks in the order of `scene.expanded()`.

    A template keeps each Gaussian that any of its instances keeps. If the result must hold `exactly` the marked ones,
    an instance that keeps fewer becomes part of the background.
    """
    start = len(scene.background)
    plain = [keep_in_place(scene.background, keep[:start])]
    templates = []
    for template in scene.templates:
        end = start + len(template) * len(template.placements)
        kept = keep[start:end].reshape(-1, len(template))
        start = end
        shared = np.asarray(kept.any(axis=0))
        cut = kept.any(axis=1) & (kept != shared).any(axis=1) & exactly
        for index in np.flatnonzero(cut).tolist():
            plain.append(template.gaussians(index)[kept[index]].transformed(template.placements[index]))
        if len(whole := np.flatnonzero(kept.any(axis=1) & ~cut)):
            templates.append(_with_rows(template.with_instances(whole.tolist()), shared))
    if len(plain) > 1:
        logger.info(f"{len(plain) - 1:,} instances are cut, so they are now part of the background")
    return InstancedScene(joined(plain), tuple(templates))


def _with_rows(template: Template, rows: NDArray[np.bool_]) -> Template:
    shapes, colours, offsets = (
        _contiguous(Rounded(planes.values[..., rows], planes.steps))
        for planes in (template.shapes, template.harmonics, template.offsets)
    )
    return replace(template, shapes=shapes, harmonics=colours, offsets=offsets)


def _contiguous(planes: Rounded) -> Rounded:
    return Rounded(np.ascontiguousarray(planes.values), np.ascontiguousarray(planes.steps))
