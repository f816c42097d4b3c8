"""What a run keeps of its registration, as tensors and plain values, for its reports and its panel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ns_splat.align.placement import Placement
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training.state import packed

if TYPE_CHECKING:
    from ns_graphreg.parts import Part
    from ns_graphreg.register import Layout
    from ns_graphreg.union import Placed

_PICTURES_TRIED = 4


def of(
    placements: Sequence[Placement],
    parts: Sequence[Part],
    layout: Layout,
    placed: dict[int, Placed],
) -> dict[str, Any]:
    from ns_graphreg.graph import adjacency

    inputs = []
    for index, (placement, part, graph) in enumerate(zip(placements, parts, layout.graphs, strict=True)):
        entry: dict[str, Any] = {
            "placement": placement.entry(),
            "gaussians": len(part.gaussians),
            "sh_degree": part.gaussians.sh_degree,
            "antialiased": part.gaussians.antialiased,
            "photos": bool(part.photos),
            "objects": torch.from_numpy(layout.poses.get(index, Similarity()).apply(graph.outline)),
            "object_count": len(graph.objects),
            "links": np.argwhere(np.triu(adjacency(graph.outline))).tolist(),
            "picture": torch.from_numpy(as_bytes(part.sights[0].rgb)),
        }
        if index in layout.gains:
            entry["gain"] = layout.gains[index].tolist()
        if index not in placed:
            shown = _into_view(part, parts[0])
            entry |= {
                "splat": packed(part.gaussians.transformed(shown).with_sh_degree(0)),
                "shown": shown.matrix.tolist(),
            }
        inputs.append(entry)
    return {"inputs": inputs, "pairs": [_pair(*indices, layout, placed) for indices in layout.pairs]}


def _pair(fixed: int, moving: int, layout: Layout, placed: dict[int, Placed]) -> dict[str, Any]:
    found = layout.pairs[fixed, moving]
    entry: dict[str, Any] = {"inputs": [fixed + 1, moving + 1], "used": (fixed, moving) in layout.used}
    if found.agreement is None or found.matches is None:
        return entry | {"reason": found.reason}
    entry |= {"likeness": found.agreement.likeness, "conflict": found.agreement.conflict}
    if entry["used"]:
        shared = layout.poses[moving].apply(found.agreement.points)
        cameras = sorted(placed[fixed].cameras + placed[moving].cameras, key=lambda camera: -camera.sees(shared).sum())
        # Beside the other's cameras, a splat may be hidden by its own floaters.
        views = (_both(placed[fixed], placed[moving], camera) for camera in cameras[:_PICTURES_TRIED])
        entry["pictures"] = torch.from_numpy(min(views, key=lambda two: np.abs(two[0] - two[1].astype(int)).mean()))
        entry["matched"] = torch.from_numpy(layout.poses[fixed].apply(found.matches.fixed.positions))
        entry["matched_objects"] = int(found.matches.of_objects.sum())
    return entry


def _both(first: Placed, second: Placed, camera: Camera) -> np.ndarray:
    return np.stack([as_bytes(render(part.gaussians, camera).image) for part in (first, second)])


def _into_view(part: Part, first: Part) -> Similarity:
    """Puts a splat that was left out where the first one's first camera sees it as its own first camera does."""
    scale = viewing_distance(first.gaussians, first.cameras) / viewing_distance(part.gaussians, part.cameras)
    return first.cameras[0].camera_from_world.inverse() @ Similarity(scale=scale) @ part.cameras[0].camera_from_world


def sources_in(union: Gaussians[Tensor], findings: dict[str, Any]) -> Iterator[tuple[int, Gaussians[Tensor]]]:
    """Each placed input's number, from 1, and its rows of the union."""
    start = 0
    for number, entry in enumerate(findings["inputs"], 1):
        if entry["placement"]["accepted"]:
            yield number, replace(union[start : start + entry["gaussians"]], antialiased=entry["antialiased"])
            start += entry["gaussians"]
