"""How a run's steps and its budget are shared out between its stages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ns_ground.collection import Collection
from ns_ground.options import ROUNDS, GroundOptions
from ns_splat.errors import InputError
from ns_splat.files.captures import working_camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.training.budget import parse_budget
from ns_splat.training.defaults import allowance


@dataclass(frozen=True)
class Schedule:
    rounds: int
    """The steps that place the collections."""
    update_steps: int = 0
    budget: int | None = None
    """The Gaussians of an updated splat, if the user has chosen their number."""


def schedule(
    options: GroundOptions,
    collections: Sequence[Collection],
    reference: Gaussians[Tensor] | None,
    max_pixels: int,
    device: torch.device,
) -> Schedule:
    """Without a `reference`, one is trained first. It gets the steps that remain of a given total."""
    total = options.max_num_iterations
    trainings = options.update + (reference is None)
    if not trainings:
        return Schedule(total or ROUNDS)
    rounds = min(ROUNDS, math.ceil(total / 2)) if total else ROUNDS
    if not options.update:
        return Schedule(rounds)
    budget = None
    if options.budget and reference is not None:
        budget = parse_budget(options.budget, len(reference))
        if budget < len(reference):
            raise InputError(f"--budget {options.budget}: an update keeps the reference's {len(reference):,} Gaussians")
    if total:
        return Schedule(rounds, max(1, (total - rounds) // trainings), budget)
    shots = [shot for each in collections if not each.is_reference for shot in each.capture.shots]
    cameras = [working_camera(shot, max_pixels) for shot in shots]
    allowed = allowance(device)
    # The old views get up to half of the steps, as a second training would.
    return Schedule(rounds, allowed.steps(cameras, allowed.budget(cameras), trainings=2) if cameras else 1, budget)
