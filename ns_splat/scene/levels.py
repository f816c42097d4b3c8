"""Templates drawn with no more Gaussians than a view can show: levels of detail, without the sides that face away.

Each level is a merging of the one before. An instance's `coarseness` runs from 0, the template itself, to the number
of the last level. Between two whole numbers the groups merge a few at a time, the smallest first, so nothing pops.
The host chooses for all instances at once from their poses, which it holds, and so never waits for the device.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Int
from numpy.typing import NDArray
from torch import Tensor

from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.instanced import COLOUR, OFFSET_PLANES, InstancedScene, Rounded, Template
from ns_splat.scene.sides import Sides, sides_facing, sides_showing
from shared_cuda import Planes, View, bounding_radius, upload
from shared_cuda.instancing import Conditions, Selection, reaching_into

_FEWER = 4  # A level has this many times fewer Gaussians than the one before,
_FEWEST = 32  # and at least this many.
# A level is drawn alone once it moves the template's Gaussians no further than so many pixels. Later levels may move
# them further: at their sizes the template itself is blurred and bloated, as each Gaussian is widened to a pixel.
_SHIFTS = 0.45, 0.65, 0.9
_STEPS = 16  # from one level to the next
_FRAMED = 1.5  # The ball in which sides are told apart, in radii of the one that holds nine tenths of the Gaussians.


@dataclass(frozen=True, eq=False)
class Level:
    planes: tuple[Planes, Planes, Planes]
    """The shapes, the harmonics and every instance's offsets."""
    cases: Int[Tensor, "2 n"]
    """The sides from which each Gaussian shows, and the steps of coarseness at which it is drawn."""


@dataclass(frozen=True, eq=False)
class Levels:
    """All that a template needs beside its placements. Lengths are in its own frame."""

    levels: list[Level]
    log_pixels: NDArray[np.float64]
    """The logarithm of a pixel's size at which each level is drawn alone."""
    centre: NDArray[np.float64]
    radius: float
    """About `centre`, of the ball that holds most of the Gaussians."""
    reach: float
    """About zero, of a ball that holds all that any level draws."""

    def selections(self, camera_from_template: NDArray[np.float64], view: View) -> list[Selection]:
        """What the view draws of each level, for the instances with these poses (m, 3, 4)."""
        scales = np.linalg.norm(camera_from_template[:, 0, :3], axis=1)
        places = np.flatnonzero(reaching_into(view, camera_from_template[:, :, 3], self.reach * scales))
        poses = camera_from_template[places]
        unscaled = poses / scales[places, None, None]
        centres = unscaled[:, :, :3] @ self.centre + unscaled[:, :, 3]
        sides = sides_facing(-np.einsum("mij,mi->mj", unscaled[:, :, :3], centres), self.radius)
        pixels = np.maximum(centres[:, 2] - self.radius, 1e-30) / max(view.fx, view.fy)
        coarseness = np.interp(np.log(pixels), self.log_pixels, np.arange(len(self.levels)))
        steps = (_STEPS * coarseness).astype(np.int64)

        found = []
        device = view.camera_from_world.device
        for number, level in enumerate(self.levels):
            chosen = np.flatnonzero(np.abs(steps - _STEPS * number) < _STEPS)
            if not len(chosen):
                continue
            cases = np.column_stack([sides[chosen], _bit(steps[chosen], number)])
            conditions = Conditions(level.cases, upload(cases, device))
            own_poses = upload(poses[chosen].astype(np.float32), device)
            found.append(Selection(level.planes, upload(places[chosen], device), own_poses, conditions))
        return found


def selections(scene: InstancedScene[Tensor], camera: Camera, view: View) -> list[Selection]:
    """What to draw of the scene's templates. `view` is the camera as the kernels take it."""
    camera_from_world = camera.camera_from_world.matrix[:3]
    return [
        selection
        for template in scene.templates
        for selection in levels_of(scene, template).selections(camera_from_world @ template.matrices, view)
    ]


# By a template's offsets, which only an edit that moves an instance leaves as they are.
_made: WeakKeyDictionary[Rounded, dict[object, Levels]] = WeakKeyDictionary()


def levels_of(scene: InstancedScene[Tensor], template: Template) -> Levels:
    """The levels of one of the scene's templates, on its device. They are made once, when first asked for."""
    device = scene.background.means.device
    antialiased = scene.background.antialiased
    made = _made.setdefault(template.offsets, {})
    key = template.shapes, template.harmonics, antialiased, device
    if key not in made:
        made[key] = _levels(template, antialiased, device)
    return made[key]


def held_bytes(scene: InstancedScene[Tensor], template: Template) -> int:
    """The memory that a template and its instances take while rendering, with their levels of detail."""
    levels = levels_of(scene, template).levels
    coarse = [tensor for level in levels[1:] for planes in level.planes for tensor in planes if tensor is not None]
    return template.nbytes + sum(tensor.nbytes for tensor in coarse) + sum(level.cases.nbytes for level in levels)


@working("Making levels of detail")
def _levels(template: Template, antialiased: bool, device: torch.device) -> Levels:
    finest = replace(template.gaussians(), antialiased=antialiased)
    centre, radius = bounding_sphere(finest.means)
    sides, shown = sides_showing(finest, centre, _FRAMED * radius)
    # From afar every Gaussian that shows covers about a pixel, however small it is.
    weights = shown.clip(max=shown.mean()) + 1e-12
    ancestors = np.arange(len(finest))
    first = np.zeros(len(finest), np.int64)
    levels: list[Level] = []
    shifts = []
    reach = 0.0
    while len(template) // _FEWER >= _FEWEST:
        coarser, parents = _coarser(template, np.bincount(ancestors, shown))
        ancestors = parents[ancestors]
        squares = weights * np.square(finest.means - coarser.shapes[:3].decoded().T[ancestors]).sum(axis=1)
        shifts.append(np.sqrt(squares.sum() / weights.sum()))
        ranks = (np.bincount(ancestors, squares) / np.bincount(ancestors, weights)).argsort().argsort()
        merging_steps = _STEPS * len(levels) + 1 + _STEPS * ranks // len(ranks)
        levels.append(_level(template, len(levels), sides, first, merging_steps[parents], device))
        reach = max(reach, _reach(template))
        template = coarser
        sides = _unions(sides, parents, len(coarser))
        first = merging_steps
    levels.append(_level(template, len(levels), sides, first, np.full_like(first, _STEPS * len(levels) + 1), device))
    allowed = np.take(_SHIFTS, np.arange(len(shifts)), mode="clip")
    log_pixels = np.maximum.accumulate(np.log(np.maximum(shifts, 1e-30) / allowed))
    start = log_pixels[0] - np.log(2) if shifts else 0.0
    return Levels(levels, np.append(start, log_pixels), centre, radius, max(reach, _reach(template)))


def _coarser(template: Template, shown: np.ndarray) -> tuple[Template, NDArray[np.intp]]:
    """The next level, and the Gaussian there that takes the place of each: its group, or else the nearest."""
    from scipy.sparse import csr_array
    from scipy.spatial import KDTree

    from ns_splat.shrinking.merging import merging_of

    # The template's own colours are a mean over the instances, in which their patterns may cancel.
    gaussians = template.gaussians()
    paint = template.offsets[template.offsets.steps[:, COLOUR].sum(axis=1).argmax()].decoded()[COLOUR]
    gaussians.sh[:, :, 0] += paint.T
    merged, groups, weights = merging_of(gaussians, len(template) // _FEWER, shown)
    kept = np.flatnonzero(groups >= 0)
    shares = weights[kept] / np.bincount(groups[kept], weights[kept])[groups[kept]]
    mean = csr_array((shares.astype(np.float32), (groups[kept], kept)), (len(merged), len(template)))
    merged.sh[:, :, 0] -= mean @ paint.T
    offsets = np.empty((len(template.placements), OFFSET_PLANES, len(merged)), np.float32)
    for plane in range(OFFSET_PLANES):
        offsets[:, plane] = (mean @ template.offsets[:, plane].decoded().T).T
    groups[groups < 0] = KDTree(merged.means).query(gaussians.means[groups < 0])[1]
    return Template.of(merged, template.placements, offsets), groups


def _unions(sides: Sides, parents: NDArray[np.intp], count: int) -> Sides:
    unions = np.zeros(count, np.int64)
    np.bitwise_or.at(unions, parents, sides)
    return unions


def _bit(steps: NDArray[np.int64], number: int) -> NDArray[np.int64]:
    """Steps of coarseness as cases of the level with this number. They count from the level before it."""
    return 1 << (steps - _STEPS * (number - 1))


def _level(
    template: Template, number: int, sides: Sides, first: np.ndarray, end: np.ndarray, device: torch.device
) -> Level:
    """Each Gaussian is drawn from its `first` step. At its `end`, its group takes its place."""
    cases = np.stack([sides, _bit(end, number) - _bit(first, number)])
    return Level(template.planes(device), torch.as_tensor(cases, device=device))


def _reach(template: Template) -> float:
    shapes, _, offsets = template.planes("cpu")
    return float(bounding_radius(shapes, offsets))
