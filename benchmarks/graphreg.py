"""Whole merges by `graphreg`, as Markdown tables. `benchmarks.graphreg_pairs` measures registration.

python -m benchmarks.graphreg merges | crops | drift | peer | cliques
"""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import networkx
import numpy as np
import tyro

import ns_graphreg
from benchmarks.graphreg_inputs import INPUTS, SIZES, Inputs
from benchmarks.graphreg_pairs import random_frame
from ns_graphreg.drift.bending import find_drift
from ns_graphreg.fusion.union import Placed
from ns_graphreg.graph import quick_graph
from ns_graphreg.matching.candidates import Matches
from ns_graphreg.matching.cliques import CliqueSearch
from ns_graphreg.matching.maximum_clique import maximum_clique
from ns_graphreg.options import GraphRegOptions
from ns_graphreg.pair import Pair
from ns_graphreg.parts import Part
from ns_graphreg.scene_graph.nodes import Nodes
from ns_graphreg.search import search
from ns_graphreg.thresholds import PAIR
from ns_splat.align.deformation import Deformation
from ns_splat.align.gauss_newton import Pivot
from ns_splat.align.score import errors
from ns_splat.files.captures import write_capture
from ns_splat.files.splats import write_splat
from ns_splat.scene.similarity import Similarity
from ns_splat.training import scoring

PAIRS = {
    "castle": ("castle/part_a", "castle/part_b"),
    "hall": ("hall/part_a", "hall/part_b"),
    "office": ("office/part_a", "office/part_b"),
    "entry": ("courtyard/yard", "courtyard/entry"),
    "fountain": ("courtyard/yard", "fountain"),
}
_COLUMNS = ("Pair", "Degrees", "Scale", "Bent", "Size", "Alone, dB", "Merged, dB", "CPU s")


def merges(
    pairs: tuple[str, ...] = tuple(PAIRS),
    bare: bool = False,
    budget: str | None = None,
    steps: int | None = None,
    inputs: Inputs = INPUTS,
) -> None:
    """The merge against each part alone, on that part's held-out photos. The second part is put in a random frame."""
    header(*_COLUMNS)
    for name in pairs:
        first, second = (inputs.part(each) for each in PAIRS[name])
        frame = random_frame(second, np.random.default_rng(0))
        true = inputs.first_from_second(*PAIRS[name]) @ frame.inverse()
        moved = Placed.of(second, frame)
        parts = first, Part(moved.gaussians, moved.photos, moved.held_out)
        merge(name, parts, true, inputs, bare, budget=budget, max_num_iterations=steps)


def crops(steps: int | None = None, inputs: Inputs = INPUTS) -> None:
    """Two overlapping crops of `hall` as bare files. The right merge is the splat that they were cut from."""
    whole = inputs.part("hall/whole")
    x = whole.gaussians.means[:, 0] + whole.gaussians.origin[0]
    west, east = (Part(whole.gaussians[inside], held_out=whole.held_out) for inside in (x < 1, x > -1))
    print(f"The whole splat scores {scoring.psnr(whole.gaussians, whole.held_out):.2f} dB.\n")
    header(*_COLUMNS)
    merge("crops", (west, east), Similarity(), inputs, bare=True, max_num_iterations=steps)


def merge(name: str, parts: tuple[Part, Part], true: Similarity, inputs: Inputs, bare: bool, **options: Any) -> None:
    """Runs the method on the parts, and prints its row."""
    with tempfile.TemporaryDirectory() as folder:
        splats = [_written(Path(folder, str(number)), part, bare) for number, part in enumerate(parts)]
        started = time.process_time()
        result = ns_graphreg.run(splats=splats, output_dir=inputs.runs / "merges", experiment_name=name, **options)
        seconds = time.process_time() - started
    report = result.report
    if (pose := result.placements[1].world_from_source) is None:
        return row(name, "refused")
    scores = [[each["alone"], each["merged"]] for each in report["psnr_by_source"].values() if "alone" in each]
    if bare:
        placed = Placed.of(parts[0], Similarity()), Placed.of(parts[1], pose, np.array(report["exposure_gains"][1]))
        merged = result.gaussians.to("cpu")
        scores = [[scoring.psnr(splat, part.held_out) for splat in (part.gaussians, merged)] for part in placed]
    error = errors(pose, true, parts[1].probes, parts[1].size)
    cells = (
        f"{error['rre']:.3f}",
        f"{error['rse']:.2%}",
        report["bent"][1],
        f"{len(result.gaussians) / report['input_gaussians']:.0%}",
    )
    decibels = (", ".join(f"{value:.2f}" for value in column) for column in zip(*scores, strict=True))
    row(name, *cells, *decibels, f"{seconds:.0f}")


def _written(folder: Path, part: Part, bare: bool) -> Path:
    """The part as a splat file, or as a run with its photos."""
    folder.mkdir()
    write_splat(part.gaussians, folder / "splat.ply")
    if bare:
        return folder / "splat.ply"
    write_capture(folder / "capture", part.photos, part.held_out)
    (folder / "report.json").write_text(json.dumps({"capture": str(folder / "capture"), "holdout": 8}))
    return folder


def drift(degrees: float = 20.0, steps: int | None = None, inputs: Inputs = INPUTS) -> None:
    """`hall`'s second part with drift: it is bent by `degrees` from end to end.

    The bare splat is bent itself. The run is trained anew on the bent cameras, as a capture that drifts would be.
    The error is the median distance of the surface that both parts show from its true place, as a share of the size.
    """
    first, straight = (inputs.part(name) for name in PAIRS["hall"])
    first_from_straight = inputs.first_from_second(*PAIRS["hall"])
    bend = _bend(straight, degrees)
    name = f"hall-bent-{degrees:g}"
    if not inputs.is_ready(name):
        bent = Placed.of(straight, bend)
        capture = inputs.runs / f"{name}-capture"
        write_capture(capture, bent.photos, bent.held_out)
        inputs.train(name, capture, *SIZES[PAIRS["hall"][1]], keep_cameras=True)  # Refining them would undo the bend.
    drifted = inputs.part(name)

    points = straight.surface.reshape(-1, 3)
    points = points[np.isfinite(points).all(axis=1)]
    true = first_from_straight.apply(points)
    size = straight.size * first_from_straight.scale
    shared = first.centres.query(true)[0] < 0.01 * size
    header("Inputs", "Error after the similarity", "After bending")
    bare = Part(Placed.of(straight, bend).gaussians)
    for kind, parts in {"Bare": [Part(first.gaussians), bare], "Runs": [first, drifted]}.items():
        pose = search(parts, None, GraphRegOptions(), None).poses[1]
        fits = pose, find_drift(parts[1], pose, parts[:1]) or pose
        gaps = (np.linalg.norm(fit.apply(bend.apply(points)) - true, axis=1)[shared] for fit in fits)
        row(kind, *(f"{np.median(each) / size:.3%}" for each in gaps))
    header(*_COLUMNS)
    merge(name, (first, drifted), first_from_straight, inputs, bare=False, max_num_iterations=steps)


def _bend(part: Part, degrees: float) -> Deformation:
    """Turns and scales each place in proportion to its position along the part's longest axis."""
    centre = np.median(part.probes, axis=0)
    along, _, upright = np.linalg.svd(part.probes - centre, full_matrices=False)[2]
    flat = Deformation.over(part.probes, 48, Similarity())
    angles = np.radians(degrees) * (flat.nodes - centre) @ along / part.size
    steps = ([*angle * upright, 0, 0, 0, angle / 2] for angle in angles)
    poses = (Pivot((node + centre) / 2, 1).update(np.array(step)) for node, step in zip(flat.nodes, steps, strict=True))
    return replace(flat, poses=tuple(poses))


def peer(splatreg: str = "splatreg", pairs: tuple[str, ...] = ("hall", "castle"), inputs: Inputs = INPUTS) -> None:
    """Bare PLYs, beside `splatreg align --transform sim3 --init robust`, by its own clock. Our graphs are ready."""
    header("Pair", "Seconds a graph", "Our degrees", "Seconds", "splatreg's degrees", "Seconds")
    for case in pairs:
        parts = [Part(inputs.part(name).gaussians) for name in PAIRS[case]]
        true = inputs.first_from_second(*PAIRS[case])
        started = time.perf_counter()
        graphs = tuple(map(quick_graph, parts))
        building = (time.perf_counter() - started) / 2
        parts = [Part(part.gaussians) for part in parts]  # Nothing that they have rendered counts as ready.
        started = time.perf_counter()
        ours = getattr(Pair(*parts, graphs).register(quick=True), "fixed_from_moving", None)
        seconds = time.perf_counter() - started
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder) / f"{name}.ply" for name in ("fixed", "moving", "out")]
            for part, file in zip(parts, files, strict=False):
                write_splat(part.gaussians, file)
            flags = ["--transform", "sim3", "--init", "robust", "--device", "cpu", "-o", files[2]]
            said = subprocess.run([splatreg, "align", *files[:2], *flags], capture_output=True, text=True).stdout
        numbers = re.findall(r"-?\d+\.\d+(?:e[-+]?\d+)?", said.partition("target):")[2])
        theirs = Similarity.from_matrix(np.array(numbers[:16], float).reshape(4, 4))
        degrees = [
            f"{errors(pose, true, parts[1].probes, 1)['rre']:.2f}" if pose else "refused" for pose in (ours, theirs)
        ]
        row(case, f"{building:.1f}", degrees[0], f"{seconds:.1f}", degrees[1], re.findall(r"time +: ([\d.]+)", said)[0])


def cliques() -> None:
    """CPU time on graphs that defeat the search's bound, and for as many matches as a pair can have."""
    header("Graph", "Clique", "Milliseconds")
    sparse = {f"{n}-cycles": networkx.disjoint_union_all([networkx.cycle_graph(n)] * (48 // n)) for n in (3, 5, 7)}
    sparse["Petersen graphs"] = networkx.disjoint_union_all([networkx.petersen_graph()] * 4)
    sparse |= {f"200 vertices, random at {p}": networkx.gnp_random_graph(200, p, 0) for p in (0.02, 0.1, 0.5)}
    for name, graph in sparse.items():
        adjacency, started = networkx.to_numpy_array(networkx.complement(graph), dtype=bool), time.process_time()
        clique = maximum_clique(adjacency, PAIR.matching.max_branches)
        row(f"Complement of {name}", len(clique), f"{1e3 * (time.process_time() - started):.0f}")
    # Mirrored and noisy, matches agree on many lengths, but on no similarity that would end the search.
    random, ones = np.random.default_rng(0), np.ones(3000)
    points = random.normal(size=(len(ones), 3))
    sides = (points, 0.1 * random.normal(size=points.shape) - points)
    matches = Matches(*(Nodes(side, ones, 0.03 * ones, np.zeros((len(ones), 2, 3)), side[:, :0]) for side in sides))
    started = time.process_time()
    CliqueSearch(matches, PAIR).best(30)
    row("All of a search among 3,000 mirrored matches", "", f"{1e3 * (time.process_time() - started):.0f}")


def header(*names: str) -> None:
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({task.__name__: task for task in (merges, crops, drift, peer, cliques)})
