"""What instancing saved, and how a run reports it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ns_instgs.course import Outcome
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import OFFSET_PLANES, SHAPE_PLANES, InstancedScene
from ns_splat.scene.rendering import render


@torch.no_grad()
def frame_rate(scene: InstancedScene[Tensor], cameras: Sequence[Camera]) -> float:
    wait = torch.get_device_module(scene.background.means.device).synchronize
    render(scene, cameras[0])
    wait()
    started = time.perf_counter()
    for camera in cameras:
        render(scene, camera)
    wait()
    return len(cameras) / (time.perf_counter() - started)


def facts(before: Gaussians[Tensor], outcome: Outcome) -> dict[str, Any]:
    """The method's keys of `report.json`."""
    scene = outcome.scene
    losses = outcome.losses.instances if outcome.losses else []
    row_floats = SHAPE_PLANES + 3 * before.sh.shape[2]
    templates: list[dict[str, Any]] = []
    at_mean_size = at_own_size = 0.0
    for template, copies, lost in zip(scene.templates, outcome.replaced, losses, strict=True):
        instances = [
            {
                "world_from_template": placement.matrix.tolist(),
                "centre": placement.translation.tolist(),
                "gaussians_before": len(rows),
                "training_psnr_gain": -loss,
            }
            for placement, rows, loss in zip(template.placements, copies, lost, strict=True)
        ]
        shared_floats = row_floats + OFFSET_PLANES * len(copies)
        at_mean_size += 4 * shared_floats * sum(map(len, copies)) / len(copies)
        at_own_size += 4 * shared_floats * len(template)
        sizes = {"bytes_before": 4 * row_floats * sum(map(len, copies)), "bytes_after": template.nbytes}
        templates.append({"label": template.label, "gaussians": len(template), **sizes, "instances": instances})
    old, new = (sum(entry[key] for entry in templates) for key in ("bytes_before", "bytes_after"))
    steps = {
        "sharing": (old, at_mean_size),
        "leaner_template": (at_mean_size, at_own_size),
        "compact_numbers": (at_own_size, new),
    }
    return {
        "templates": templates,
        "copies_found": outcome.found,
        "bytes_before": old,
        "bytes_after": new,
        "factors": {name: larger / smaller if templates else 1.0 for name, (larger, smaller) in steps.items()},
        "scene_bytes_before": InstancedScene(before).nbytes,
        "scene_bytes_after": scene.nbytes,
    }
