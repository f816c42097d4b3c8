"""Templates inside a checkpoint, which holds only tensors and plain values."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ns_splat.scene.instanced import Rounded, Template
from ns_splat.scene.similarity import Similarity

_PLANES = ("shapes", "harmonics", "offsets")


def packed_template(template: Template) -> dict[str, Any]:
    planes = {name: [torch.from_numpy(array) for array in vars(getattr(template, name)).values()] for name in _PLANES}
    placements = torch.from_numpy(np.stack([placement.matrix for placement in template.placements]))
    return {**planes, "world_from_template": placements, "label": template.label}


def unpacked_template(state: dict[str, Any]) -> Template:
    shapes, harmonics, offsets = (Rounded(*(tensor.numpy(force=True) for tensor in state[name])) for name in _PLANES)
    placements = tuple(map(Similarity.from_matrix, state["world_from_template"].numpy(force=True)))
    return Template(shapes, harmonics, offsets, placements, state["label"])
