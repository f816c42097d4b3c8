"""Changes to an instanced scene. Each gives a new scene, and leaves the one that it is given as it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ns_splat.scene import harmonics
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.gaussians import Array, Gaussians
from ns_splat.scene.instanced import COLOUR, InstancedScene, Template
from ns_splat.scene.sides import sides_showing
from ns_splat.scene.similarity import Similarity

_LUMA = np.array([0.2126, 0.7152, 0.0722])
_BLACK = 0.02  # The brightness that is added to everything, so that a black object takes paint too.


def recoloured(scene: InstancedScene[Array], template: int, rgb: Sequence[float]) -> InstancedScene[Array]:
    """Paints all of a template's instances in one colour, from 0 to 1. Their patterns stay, as light and dark."""
    old = scene.templates[template]
    gaussians = old.gaussians()
    offsets = old.offsets.decoded()
    greys = _LUMA @ (0.5 + harmonics.DC * (gaussians.sh[:, :, 0].T + offsets[:, COLOUR])).clip(min=0)
    # Most of a template's Gaussians are small or hidden. Only what shows says how bright an instance is.
    shown = sides_showing(gaussians, *bounding_sphere(gaussians.means))[1] + 1e-12
    greys += _BLACK
    brightness = np.average(greys, axis=1, weights=shown)
    constants = (np.reshape(rgb, (3, 1)) * (greys / brightness[:, None])[:, None] - 0.5) / harmonics.DC
    gaussians.sh[...] = np.outer(rgb, _LUMA) / brightness.mean() @ gaussians.sh
    gaussians.sh[:, :, 0] = constants.mean(axis=0).T
    offsets[:, COLOUR] = constants - constants.mean(axis=0)
    return _with(scene, template, Template.of(gaussians, old.placements, offsets, old.label))


def replaced(
    scene: InstancedScene[Array], template: int, splat: Gaussians[Any], template_from_splat: Similarity | None = None
) -> InstancedScene[Array]:
    """Puts `splat` in the place of every instance. By default it gets the template's middle and size."""
    old = scene.templates[template]
    if not len(splat):
        raise ValueError("an empty splat cannot be a template")
    if template_from_splat is None:
        middle, radius = bounding_sphere(old.gaussians().means)
        own_middle, own_radius = bounding_sphere(splat.numpy().means)
        centred = Similarity(translation=-own_middle - splat.origin)
        template_from_splat = Similarity(translation=middle, scale=radius / own_radius) @ centred
    return _with(scene, template, Template.of(splat.transformed(template_from_splat), old.placements, label=old.label))


def moved(scene: InstancedScene[Array], template: int, instance: int, change: Similarity) -> InstancedScene[Array]:
    """Applies `change`, in the world, to one instance."""
    old = scene.templates[template]
    placements = list(old.placements)
    placements[instance] = change @ placements[instance]
    return _with(scene, template, replace(old, placements=tuple(placements)))


def added(
    scene: InstancedScene[Array], template: int, placements: Sequence[Similarity], like: int = 0
) -> InstancedScene[Array]:
    """Adds an instance at each `world_from_template`. They have the offsets of the instance `like`."""
    old: Template = scene.templates[template]
    more = old.with_instances([*range(len(old.placements)), *[like] * len(placements)])
    return _with(scene, template, replace(more, placements=(*old.placements, *placements)))


def removed(scene: InstancedScene[Array], template: int, instance: int) -> InstancedScene[Array]:
    """Removes one instance. A template goes with its last instance."""
    kept = list(range(len(scene.templates[template].placements)))
    del kept[instance]
    return _with(scene, template, scene.templates[template].with_instances(kept))


def tinted(scene: InstancedScene[Array]) -> InstancedScene[Array]:
    """Gives each instance a colour of its own, to show what was found."""
    templates = []
    first = 0
    for old in scene.templates:
        gaussians = old.gaussians().with_sh_degree(0)
        offsets = old.offsets.decoded()
        hues = 0.618 * (first + np.arange(len(offsets)))[:, None] + np.arange(3) / 3  # Golden steps keep them apart.
        tints = 0.4 * np.cos(2 * np.pi * hues) / harmonics.DC
        gaussians.sh[...] = 0.4 * gaussians.sh.mean(axis=1, keepdims=True)
        offsets[:, COLOUR] = tints[..., None]
        templates.append(Template.of(gaussians, old.placements, offsets, old.label))
        first += len(offsets)
    return replace(scene, templates=tuple(templates), full_detail=True)  # The viewer tints anew after every edit.


def _with(scene: InstancedScene[Array], index: int, template: Template) -> InstancedScene[Array]:
    templates = list(scene.templates)
    templates[index] = template
    return replace(scene, templates=tuple(each for each in templates if each.placements))
