"""Accuracy, merge quality, refusals and speed of `graphreg`, as Markdown tables.

    python benchmarks/graphreg.py commands | frames | ablations | peer | cliques

Each part is first trained by `ns-train splat` with its defaults, unless `--runs` holds it already.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import networkx
import numpy as np
import open3d  # noqa: F401  No row's clock should include loading it.
import torch
import tyro
from running import DATA, train
from scipy.spatial.transform import Rotation

from ns_graphreg.fusion.union import Placed
from ns_graphreg.graph import build_graph, quick_graph
from ns_graphreg.matching.candidates import Matches
from ns_graphreg.matching.cliques import CliqueSearch
from ns_graphreg.matching.maximum_clique import maximum_clique
from ns_graphreg.options import Options
from ns_graphreg.pair import Pair
from ns_graphreg.parts import Part
from ns_graphreg.register import register
from ns_graphreg.scene_graph.nodes import Nodes, SceneGraph
from ns_graphreg.thresholds import PAIR, PairOptions
from ns_splat.align.given import read_transforms
from ns_splat.align.score import errors, score_run
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.runs import load_splat
from ns_splat.files.splats import write_splat
from ns_splat.scene.similarity import Similarity
from ns_splat.training import scoring
from ns_splat.vision.features import Dino
from ns_splat.vision.sam import Sam

CPU = torch.device("cpu")
PAIRS = ("hall:ab", "hall:bc", "castle:ab", "office:ab", "castle:ab:opensplat")
CROPS = ("bonsai.sog", "plant.splat", "guitar.compressed.ply", "robot-head.spz", "angel.sog", "playbot_125k")
RIGHT, WRONG = (1.0, 0.01), (5.0, 0.05)
"""Degrees, and position as a share of the size. Between the two, an answer is only rough."""


@dataclass(frozen=True)
class Inputs:
    """A case is `scene:parts`, and may end in `:bare` for the runs' PLYs or `:opensplat` for OpenSplat's."""

    data: Path = DATA
    runs: Path = Path("outputs/graphreg")

    def paths(self, case: str) -> list[Path]:
        scene, letters, *kind = case.split(":")
        if kind == ["opensplat"]:
            return [self.data / scene / f"part_{letter}" / "opensplat.ply" for letter in letters]
        paths = []
        for letter in letters:
            name = f"{scene}-part_{letter}"
            paths.append(self.runs / name / "splat" / "run")
            if not (paths[-1] / "splat.ply").exists():
                train(self.runs, name, "splat", "--data", self.data / scene / f"part_{letter}")
            if kind:
                (self.runs / f"{scene}-bare").mkdir(exist_ok=True)
                paths[-1] = shutil.copy(paths[-1] / "splat.ply", self.runs / f"{scene}-bare" / f"part_{letter}.ply")
        return paths

    def truths(self, case: str) -> list[Similarity]:
        """`first_from_part`"""
        scene, letters, *_ = case.split(":")
        known = read_transforms(self.data / scene / "truth.json")
        return [known[f"part_{letters[0]}"].inverse() @ known[f"part_{letter}"] for letter in letters]

    def parts(self, case: str) -> list[Part]:
        parts = []
        for source in map(load_splat, self.paths(case)):
            splits = read_capture(source.capture).split(8) if source.capture else ()
            parts.append(Part(source.gaussians.to(CPU), *(load_photos(shots, 500_000) for shots in splits)))
        return parts


def commands(
    cases: tuple[str, ...] = (
        "hall:abc",
        "hall:abc:bare",
        "castle:ab",
        "castle:ab:bare",
        "office:ab",
        "office:ab:bare",
    ),
    flags: str = "",
    inputs: Inputs = Inputs(),
) -> None:
    """`ns-train graphreg`, with further `flags`. PSNR is on each part's held-out photos, at the merge's exposure."""
    header("Case", "Degrees", "Scale", "Position", "Alone", "Merged", "Size", "Graphs", "Pairs", "Merge", "All")
    for case in cases:
        name = re.sub(r"\W+", "-", f"{case} {flags}".strip())
        folder, report, usage = train(inputs.runs, name, "graphreg", "--splats", *inputs.paths(case), *flags.split())
        scores = score_run(folder, inputs.data / case.split(":")[0] / "truth.json")["inputs"]
        worst = {key: max(score[key] for score in scores) for key in ("rre", "rse", "position")}
        merged, alone, after = load_splat(folder).gaussians.to(CPU), [], []
        photographed = inputs.parts(":".join(case.split(":")[:2]))
        rows = zip(inputs.parts(case), photographed, report["transforms"], report["exposure_gains"], strict=True)
        for part, known, entry, gain in rows:
            pose = Similarity.from_matrix(entry["world_from_source"])
            placed = Placed.of(replace(known, gaussians=part.gaussians), pose, np.array(gain))
            alone.append(f"{scoring.psnr(placed.gaussians, placed.held_out):.2f}")
            after.append(f"{scoring.psnr(merged, placed.held_out):.2f}")
        seconds = [f"{report['seconds'].get(stage, 0):.0f} s" for stage in ("graphs", "register", "merge")]
        size = f"{report['gaussians'] / report['input_gaussians']:.0%}"
        row(
            f"{case} {flags}",
            *figures(worst),
            " ".join(alone),
            " ".join(after),
            size,
            *seconds,
            f"{usage.seconds:.0f} s",
        )


def frames(
    pairs: tuple[str, ...] = PAIRS,
    crops: tuple[str, ...] = CROPS,
    overlaps: tuple[float, ...] = (0.6, 0.3),
    count: int = 20,
    inputs: Inputs = Inputs(),
) -> None:
    """Bare splats in random frames, with keypoint graphs that are built anew in each frame.

    Crops are slabs across a random axis. Each gets a random half of the Gaussians, so they share none.
    """
    header("Case", "Right", "Rough", "Wrong", "Refused", "Median degrees")

    def trials(name: str, make: object) -> None:
        found = []
        for seed in range(count):
            random = np.random.default_rng(seed)
            fixed, moving, true = make(random)
            turn = Rotation.random(random_state=random).as_matrix()
            frame = Similarity(turn, moving.size * random.normal(size=3), 10 ** random.uniform(-1, 1))
            parts = fixed, (moving := Part(moving.gaussians.transformed(frame)))
            pose = register(parts, list(map(quick_graph, parts)), full_graphs=without_objects).poses.get(1)
            if pose is not None:
                error = errors(pose, true @ frame.inverse(), moving.probes, moving.size)
                found.append([error["rre"], error["position"]])
        table = np.reshape(found, (-1, 2))
        right, wrong = (table <= RIGHT).all(axis=1).sum(), (table > WRONG).any(axis=1).sum()
        median = f"{np.median(table[:, 0]):.2f}" if found else ""
        row(name, right, len(found) - right - wrong, wrong, count - len(found), median)

    for case in pairs:
        pair = (*(Part(part.gaussians) for part in inputs.parts(case)), inputs.truths(case)[1])
        trials(case, lambda _, pair=pair: pair)
    for name in crops:
        for overlap in overlaps:
            trials(
                f"{name}, {overlap:.0%}",
                lambda random, n=name, o=overlap: cropped(inputs.data / "splats" / n, o, random),
            )


def without_objects(parts: list[Part]) -> list[SceneGraph]:
    return [build_graph(part, None) for part in parts]


def cropped(path: Path, overlap: float, random: np.random.Generator) -> tuple[Part, Part, Similarity]:
    """Two slabs, each with the share `overlap` of its Gaussians where the other is too."""
    whole = load_splat(path).gaussians
    ranks = (whole.means @ random.normal(size=3)).argsort().argsort() / len(whole)
    width, first = 1 / (2 - overlap), random.random(len(whole)) < 0.5
    return Part(whole[first & (ranks < width)].to(CPU)), Part(whole[~first & (ranks > 1 - width)].to(CPU)), Similarity()


def ablations(pairs: tuple[str, ...] = PAIRS[:4], inputs: Inputs = Inputs()) -> None:
    """Degrees of error. The variants of the paper's graph end with ICP, as the paper does."""
    paper = Options(nodes="objects", refine=False)
    variants = {
        "All nodes": Options(nodes="all"),
        "No refinement": Options(nodes="all", refine=False),
        "Objects, refined": Options(nodes="objects"),
        "Objects alone": paper,
        "no histogram": replace(paper, hops=0),
        "no TRIMs": replace(paper, trims=False),
        "no clique": replace(paper, clique=False),
    }
    header("Pair", *variants)
    for case in pairs:
        parts, true, cells = inputs.parts(case), inputs.truths(case)[1], []
        whole = tuple(build_graph(part, (Sam(CPU), Dino(CPU))) for part in parts)
        objects = tuple(SceneGraph(graph.objects) for graph in whole)
        for options in variants.values():
            graphs = whole if options.nodes == "all" else objects
            pose = register(parts, graphs, options=PairOptions(ablation=options)).poses.get(1)
            cells.append(f"{errors(pose, true, parts[1].probes, parts[1].size)['rre']:.2f}" if pose else "refused")
        row(case, *cells)


def peer(splatreg: str = "splatreg", pairs: tuple[str, ...] = PAIRS, inputs: Inputs = Inputs()) -> None:
    """Bare PLYs, beside `splatreg align --transform sim3 --init robust`, by its own clock. Our graphs are ready."""
    header("Pair", "Seconds a graph", "Our degrees", "Seconds", "splatreg's degrees", "Seconds")
    for case in pairs:
        parts, true = [Part(part.gaussians) for part in inputs.parts(case)], inputs.truths(case)[1]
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


def figures(error: dict[str, float]) -> list[str]:
    return [f"{error['rre']:.3f}", f"{error['rse']:.2%}", f"{error['position']:.2%}"]


def header(*names: str) -> None:
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({task.__name__: task for task in (commands, frames, ablations, peer, cliques)})
