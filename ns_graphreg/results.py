"""What a run keeps of its registration for its reports and its panel. Checkpoints store these `findings`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ns_graphreg.fusion.union import Placed
from ns_graphreg.inputs import Inputs
from ns_graphreg.options import GraphRegOptions
from ns_graphreg.parts import Part
from ns_graphreg.register import Layout
from ns_graphreg.scene_graph.nodes import adjacency
from ns_graphreg.verification.verdict import Refusal
from ns_splat.align.placement import Placement
from ns_splat.files.splats import write_splat
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training import scoring
from ns_splat.training.state import packed

Findings = dict[str, Any]

ALIGNED = "aligned"
START = "start.json"


def findings_of(options: GraphRegOptions, inputs: Inputs, layout: Layout, placed: dict[int, Placed]) -> Findings:
    entries = []
    for index, (path, part, graph) in enumerate(zip(options.splats, inputs.parts, layout.graphs, strict=True)):
        pose = layout.poses.get(index)
        placement = Placement(path, pose, part.probes, part.size, layout.reason(index), inputs.sources[index].capture)
        nodes = graph.objects.positions if len(graph.objects) else sample(graph.keypoints.positions, 150)
        entry: dict[str, Any] = {
            "placement": placement.entry(),
            "gaussians": len(part.gaussians),
            "sh_degree": part.gaussians.sh_degree,
            "antialiased": part.gaussians.antialiased,
            "photos": bool(part.photos),
            "objects": torch.from_numpy((pose or Similarity()).apply(nodes)),
            "object_count": len(graph.objects),
            "links": np.argwhere(np.triu(adjacency(nodes))).tolist(),
            "picture": torch.from_numpy(as_bytes(part.views[0].rgb)),
        }
        if refusal := layout.refusal(index):
            shown = _into_view(part, inputs.parts[0])
            entry["splat"] = packed(part.gaussians.transformed(shown).with_sh_degree(0))
            entry["shown"] = shown.matrix.tolist()
            entry["mirrored"] = refusal.mirrored
        elif not options.align_only:
            entry["gain"] = layout.gains[index].tolist()
            entry["bent"] = placed[index].bent
        entries.append(entry)
    return {"inputs": entries, "pairs": [_pair(*indices, layout, placed) for indices in layout.pairs]}


def _pair(fixed: int, moving: int, layout: Layout, placed: dict[int, Placed]) -> dict[str, Any]:
    found = layout.pairs[fixed, moving]
    entry: dict[str, Any] = {"inputs": [fixed + 1, moving + 1], "used": (fixed, moving) in layout.used}
    if isinstance(found, Refusal):
        return entry | {"reason": found.reason}
    entry |= {"likeness": found.agreement.ncc, "conflict": found.agreement.conflict}  # The NCC's stored name.
    if entry["used"]:
        shared = layout.poses[moving].apply(found.agreement.points)
        cameras = sorted(placed[fixed].cameras + placed[moving].cameras, key=lambda camera: -camera.sees(shared).sum())
        # Beside the other's cameras, a splat may be hidden by its own floaters, so a few are tried.
        both = placed[fixed].gaussians, placed[moving].gaussians
        views = (np.stack([as_bytes(render(splat, camera).image) for splat in both]) for camera in cameras[:4])
        entry["pictures"] = torch.from_numpy(min(views, key=lambda two: np.abs(two[0] - two[1].astype(int)).mean()))
        entry["matched"] = torch.from_numpy(layout.poses[fixed].apply(found.inliers))
        entry["matched_objects"] = found.object_inliers
    return entry


def _into_view(part: Part, first: Part) -> Similarity:
    """Puts a splat that was left out where the first one's first camera sees it as its own first camera does."""
    scale = viewing_distance(first.gaussians, first.cameras) / viewing_distance(part.gaussians, part.cameras)
    return first.cameras[0].camera_from_world.inverse() @ Similarity(scale=scale) @ part.cameras[0].camera_from_world


def placements_in(findings: Findings) -> list[Placement]:
    return [Placement.from_entry(entry["placement"]) for entry in findings["inputs"]]


def sources_in(union: Gaussians[Tensor], findings: Findings) -> Iterator[tuple[int, Gaussians[Tensor]]]:
    """Each placed input's number, from 1, and its rows of the union."""
    start = 0
    for number, entry in enumerate(findings["inputs"], 1):
        if entry["placement"]["accepted"]:
            rows = replace(union[start : start + entry["gaussians"]], antialiased=entry["antialiased"])
            yield number, rows.with_sh_degree(entry.get("sh_degree", rows.sh_degree))
            start += entry["gaussians"]


def write_aligned(folder: Path, union: Gaussians[Tensor], findings: Findings) -> None:
    (folder / ALIGNED).mkdir(exist_ok=True)
    for number, splat in sources_in(union, findings):
        write_splat(splat, folder / ALIGNED / f"{number}.ply")


def psnr_by_source(
    merged: Gaussians[Tensor], union: Gaussians[Tensor], findings: Findings, held_out: Sequence[Photo]
) -> dict[int, dict[str, float]]:
    """The PSNR on each input's held-out views: of the merge, the union and, where those are photos, the input alone."""
    figures = {}
    for number, source in sources_in(union, findings):
        splats = {"merged": merged, "union": union}
        if findings["inputs"][number - 1]["photos"]:
            splats["alone"] = source
        if photos := [photo for photo in held_out if photo.name.startswith(f"{number}-")]:
            figures[number] = {name: scoring.psnr(splat, photos) for name, splat in splats.items()}
    return figures
