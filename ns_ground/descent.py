"""The paper's optimisation: the L1 difference of rendered and photographed features, under least trimmed squares.

The gradient comes through the rasteriser. The curvature is Gauss-Newton's, from the render's slopes and depths, and
with it seven parameters take tens of steps, where Adam takes hundreds.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

import shared_cuda
from ns_ground.drawing import cell_centres, distance_to
from ns_ground.options import Loss, Options, Trimming
from ns_ground.reference import CHANNELS, Reference, View, patch_image, patch_view, per_patch
from ns_ground.sample import Sample
from ns_ground.sightings import lengths, motion, newton_step
from ns_splat.align.solving import Vectors, nudge
from ns_splat.scene.camera import Camera
from ns_splat.scene.rendering import parameters_of
from ns_splat.scene.similarity import Similarity

_DAMPING = 1e-3
_FAINT = 0.05  # The alpha below which a patch has no depth to speak of.
_TRUSTED = 0.75  # How far a step may move the pictures, in patches, for each patch of blur and one more.
_FEWEST = 3  # photos that trimming keeps: one leaves the scale open, and two barely fix it


@dataclass(frozen=True, eq=False)
class Hypothesis:
    origin: str
    """The kind of start that proposed it."""
    start: Similarity
    world_from_source: Similarity
    weights: Vectors = field(default_factory=lambda: np.empty(0))
    """Each photo's in the next round. Zero trims it. Empty before the first round."""
    error: float = np.inf
    """`trimmed_mean` of the photos' errors in the last round."""


def descend(reference: Reference, sample: Sample, at: Hypothesis, blur: float, options: Options) -> Hypothesis:
    """One round. Differences are blurred over `blur` patches, which widens the basin."""
    cameras = sample.placed(at.world_from_source)
    pivot, length = at.world_from_source.apply(sample.eyes).mean(axis=0), distance_to(reference.gaussians, cameras)
    weights = at.weights if len(at.weights) else np.ones(len(cameras))
    errors, gradient, curvature, flows = np.zeros(len(cameras)), np.zeros(7), np.zeros((7, 7)), [np.empty((0, 2, 7))]
    for index, camera in enumerate(cameras):
        with torch.set_grad_enabled(bool(weights[index])):
            term = _Term(reference, sample, index, camera, options.loss)
            errors[index] = term.error
            if weights[index]:
                slope, bend, flow = term.derivatives(blur, pivot, length)
                flows.append(flow)
                gradient, curvature = gradient + weights[index] * slope, curvature + weights[index] * bend
    step = newton_step(curvature, gradient, _DAMPING)
    shifts = lengths(np.concatenate(flows) @ step)
    step *= 1 / max(1.0, np.median(shifts) / (_TRUSTED * (1 + blur))) if len(shifts) else 0.0
    moved = nudge(step, pivot, length) @ at.world_from_source
    if options.trimming != "fixed" or not len(at.weights):
        weights = photo_weights(errors, options.trimming)
    return replace(at, world_from_source=moved, weights=weights, error=trimmed_mean(errors))


@torch.no_grad()
def rendered_view(reference: Reference, sample: Sample, index: int, world_from_source: Similarity) -> View:
    """What the reference's features look like from where this puts a photo."""
    camera = sample.cameras[index].transformed(world_from_source)
    term = _Term(reference, sample, index, camera, "features")
    depths = term.depths.where(term.alpha > _FAINT, torch.nan).numpy(force=True)
    return View(replace(sample.photos[index], camera=camera), depths, term.image)


@torch.no_grad()
def feature_errors(reference: Reference, sample: Sample, world_from_source: Similarity) -> Vectors:
    """Each photo's L1 difference, as a share of that from a render of nothing."""
    cameras = sample.placed(world_from_source)
    return np.array([_Term(reference, sample, *pair, "features").error for pair in enumerate(cameras)])


def trimmed_mean(errors: Vectors) -> float:
    return float(errors[untrimmed(errors)].mean())


def untrimmed(errors: Vectors) -> NDArray[np.bool_]:
    return errors <= max(np.median(errors), np.sort(errors)[:_FEWEST].max())


def photo_weights(errors: Vectors, trimming: Trimming) -> Vectors:
    if trimming == "none":
        return np.ones(len(errors))
    if trimming == "irls":
        return 1 / np.maximum(errors, 1e-6)
    return untrimmed(errors).astype(np.float64)


class _Term:
    """One photo against the render from its camera."""

    def __init__(self, reference: Reference, sample: Sample, index: int, camera: Camera, loss: Loss) -> None:
        target, self.shown = sample.patches[index][..., :CHANNELS], sample.shown[index][..., None]
        self.camera, self.view = camera, patch_view(reference.gaussians, camera, target)
        self.view.camera_from_world.requires_grad_()
        self.origin, features = reference.gaussians.origin, reference.features if loss == "features" else None
        if features is None:
            colours = torch.tensor(sample.photos[index].rgb, device=target.device).permute(2, 0, 1) / 255
            target = F.adaptive_avg_pool2d(colours, (target.shape[0], target.shape[1])).permute(1, 2, 0)
        drawn = shared_cuda.rasterise(parameters_of(reference.gaussians), self.view, features=features, with_depth=True)
        assert drawn.depth is not None
        layers = per_patch(torch.stack([drawn.depth * drawn.alpha, drawn.alpha], dim=2).detach())
        self.depths, self.alpha = layers[..., 0] / layers[..., 1], layers[..., 1]
        self.image = patch_image(drawn)
        self.difference = self.shown * (self.image - target)
        self.error = float((self.difference.detach().abs().sum() + 1e-9) / ((self.shown * target).abs().sum() + 1e-9))

    def derivatives(self, blur: float, pivot: Vectors, length: float) -> tuple[Vectors, Vectors, Vectors]:
        """By the step of a `nudge`: the loss's gradient and curvature, and the patches' motion (n, 2, 7)."""
        difference = _blurred(self.difference, blur).abs()
        (by_pose,) = torch.autograd.grad(difference.sum(), self.view.camera_from_world)
        # Moving the collection is moving the Gaussians the other way. Four points span any motion of them.
        rotation, by_rows = self.camera.camera_from_world.rotation, by_pose.double().numpy(force=True)
        at_origin = motion((self.origin - pivot)[None], length)
        columns = np.concatenate([motion(np.eye(3), 0.0), at_origin])
        gradient = -np.einsum("ic,ij,cjk->k", by_rows, rotation, columns)

        rows, count = self.depths.shape
        if min(rows, count) < 2:
            return gradient, np.zeros((7, 7)), np.empty((0, 2, 7))
        slopes = torch.stack(torch.gradient(_blurred(self.shown * self.image.detach(), blur), dim=(1, 0)), dim=3)
        drawn = (self.alpha > _FAINT).flatten().numpy(force=True)
        structure = (slopes.mT @ slopes).flatten(0, 1).double().numpy(force=True)[drawn]
        coarse = self.camera.resized(count, rows)
        rays = coarse.rays(cell_centres(coarse, rows, count))[drawn]
        depths = self.depths.flatten().numpy(force=True)[drawn, None]
        moved = rotation @ motion((rays * depths) @ rotation + (coarse.centre - pivot), length)
        flow = (moved[:, :2] - rays[:, :2, None] * moved[:, 2:]) * ([coarse.fx, coarse.fy] / depths)[..., None]
        # About a minimum, the L1 norm of noisy differences bends like their squares over their mean size.
        bend = flow.reshape(-1, 7).T @ (structure @ flow).reshape(-1, 7)
        return gradient, bend / (float(difference.detach().mean()) + 1e-9), flow


def _blurred(grid: Float[Tensor, "rows columns c"], deviation: float) -> Float[Tensor, "rows columns c"]:
    if deviation == 0:
        return grid
    places = (torch.arange(size, device=grid.device) for size in grid.shape[:2])
    down, across = (torch.softmax(-0.5 * ((at[:, None] - at) / deviation) ** 2, dim=1) for at in places)
    return across @ (down @ grid.flatten(1)).reshape(grid.shape)
