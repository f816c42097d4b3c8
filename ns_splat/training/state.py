"""Gaussians inside a checkpoint, which holds only tensors and plain values so that loading it runs no code."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ns_splat.scene.gaussians import PARAMETERS, Gaussians


def packed(gaussians: Gaussians[Tensor]) -> dict[str, Any]:
    return {**gaussians.parameters(), "origin": gaussians.origin.tolist(), "antialiased": gaussians.antialiased}


def unpacked(state: dict[str, Any], device: torch.device) -> Gaussians[Tensor]:
    arrays = {name: state[name] for name in PARAMETERS}
    return Gaussians(**arrays, origin=np.array(state["origin"]), antialiased=state["antialiased"]).to(device)
