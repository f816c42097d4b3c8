"""One round of the paper's optimisation: a step on the feature loss, under least trimmed squares."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from ns_ground.correspondences import lengths
from ns_ground.features.meta_image import MetaImage
from ns_ground.optimisation.loss import PhotoLoss
from ns_ground.options import Options
from ns_ground.reference import Reference
from ns_splat.align.gauss_newton import NormalEquations, Pivot
from ns_splat.scene.similarity import Similarity, Vectors


@dataclass(frozen=True, eq=False)
class Hypothesis:
    origin: str
    """The kind of start that proposed it."""
    start: Similarity
    world_from_source: Similarity
    weights: Vectors = field(default_factory=lambda: np.empty(0))
    """Each photo's weight in the next round, where zero trims it. Empty before the first round."""
    error: float = np.inf
    """The `trimmed_mean` of the photos' errors in the last round."""
    settled_at: float | None = None
    """The blur of the last round, if that round hardly moved it."""


def descend(reference: Reference, meta: MetaImage, at: Hypothesis, blur: float, options: Options) -> Hypothesis:
    """Differences are blurred over `blur` patches, which widens the basin."""
    cameras = meta.placed(at.world_from_source)
    pivot = Pivot(at.world_from_source.apply(meta.centres).mean(axis=0), reference.carriers.distance(cameras))
    weights = at.weights if len(at.weights) else np.ones(len(cameras))
    errors = np.zeros(len(cameras))
    total = NormalEquations(np.zeros((7, 7)), np.zeros(7))
    flows = [np.empty((0, 2, 7))]
    for index, weight in enumerate(weights.tolist()):
        with torch.set_grad_enabled(weight > 0):
            loss = PhotoLoss(reference, meta, index, cameras[index], options.loss)
            errors[index] = loss.error
            if weight:
                equations, flow = loss.linearise(blur, pivot)
                total += weight * equations
                flows.append(flow)
    step = total.solve(damping=1e-3, max_step=0.3)
    shifts = lengths(np.concatenate(flows) @ step)
    shift = float(np.median(shifts)) if len(shifts) else 0.0
    step *= 1 / max(1.0, shift / (options.optimisation.trust_radius * (1 + blur))) if len(shifts) else 0.0
    settled_at = blur if shift < options.optimisation.settled else None
    if options.trimming != "fixed" or not len(at.weights):
        weights = photo_weights(errors, options)
    moved = pivot.update(step) @ at.world_from_source
    error = trimmed_mean(errors, options)
    return replace(at, world_from_source=moved, weights=weights, error=error, settled_at=settled_at)


def photo_weights(errors: Vectors, options: Options) -> Vectors:
    if options.trimming == "none":
        return np.ones(len(errors))
    if options.trimming == "irls":
        return 1 / np.maximum(errors, 1e-6)
    return _untrimmed(errors, options).astype(np.float64)


def trimmed_mean(errors: Vectors, options: Options) -> float:
    return float(errors[_untrimmed(errors, options)].mean())


def _untrimmed(errors: Vectors, options: Options) -> NDArray[np.bool_]:
    return errors <= max(np.median(errors), np.sort(errors)[: options.optimisation.min_kept].max())
