"""Every method and stage through every interface, with start-up, loading, the models and the reports.

Each row is one process with an empty cache, and few steps, so that what surrounds the steps shows.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import tyro

from benchmarks import interfaces
from benchmarks.running import BIN, DATA, Usage, measure, train

Result = tuple[Usage, dict[str, float]]
"""With the seconds of each stage, if it tells them."""

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Size:
    gaussians: int = 0
    """In each job's input, all splats together. With 0, the splats stay as they are."""
    photos: int = 0
    parts: int = 2
    """Splats or collections."""


@dataclass(frozen=True)
class Bench:
    size: Size
    steps: int
    data: Path
    folder: Path

    def splat(self, source: str, share: int = 1, frame: int = 0) -> Path:
        return self._made("splat", source, self.size.gaussians // share, frame, suffix=".ply")

    def capture(self, source: str) -> Path:
        return self._made("capture", source, self.size.photos) if self.size.photos else self.data / source

    def collections(self) -> list[Path]:
        return [self._made("collection", "castle/portal", n) for n in range(self.size.parts)]

    def train(self, name: str, method: str, *flags: object, steps: int | None = None) -> Result:
        _, report, usage = train(self.folder, name, method, "--max-num-iterations", steps or self.steps, *flags)
        return usage, report["seconds"]

    def on_run(self, *command: object, until: Callable[[], bool] | None = None) -> Result:
        """The run is that of the row `reorg`."""
        config = self.folder / "reorg" / "reorg" / "run" / "config.yml"
        if not config.exists():
            ROWS["reorg"](self)
        return measure(BIN / str(command[0]), *command[1:], "--load-config", config, until=until), {}

    def _made(self, kind: str, source: str, *numbers: int, suffix: str = "") -> Path:
        output = self.folder / ("-".join([*source.replace(".", "/").split("/")[-5:], *map(str, numbers)]) + suffix)
        if not output.exists():
            measure(sys.executable, _HERE / "enlarging.py", kind, self.data / source, output, *numbers)
        return output


def _splat(bench: Bench) -> Result:
    budget = ["--budget", bench.size.gaussians] if bench.size.gaussians else []
    return bench.train("splat", "splat", "--data", bench.capture("fountain"), *budget)


def _improve(method: str, scene: str, bench: Bench) -> Result:
    """From the scene's opensplat.ply, or else from a default run, which all sizes share."""
    splat = bench.data / scene / "opensplat.ply"
    if not splat.exists():
        splat = bench.folder.parent / scene / "splat" / "run" / "splat.ply"
    if not splat.exists():
        train(bench.folder.parent, scene, "splat", "--data", bench.data / scene)
    return bench.train(method, method, "--data", bench.capture(scene), "--splat", bench.splat(str(splat.absolute())))


def _graphreg(bench: Bench, *flags: str) -> Result:
    count = bench.size.parts
    splats = [bench.splat(f"castle/part_{'ab'[n % 2]}/opensplat.ply", count, n // 2) for n in range(count)]
    return bench.train("graphreg", "graphreg", "--splats", *splats, *flags)


def _ground(bench: Bench) -> Result:
    reference = bench.splat("castle/part_a/opensplat.ply")
    return bench.train("ground", "ground", "--reference", reference, "--collections", *bench.collections(), steps=20)


def _viewer(bench: Bench) -> Result:
    port = interfaces.free_port()
    place = ["--viewer.websocket-host", "127.0.0.1", "--viewer.websocket-port", port]
    return bench.on_run("ns-viewer", *place, until=partial(interfaces.shows_a_frame, port))


def _view(bench: Bench) -> Result:
    port, splat = interfaces.free_port(), bench.splat("splats/bonsai.sog")
    return measure(BIN / "ns-splat", "view", splat, "--port", port, until=partial(interfaces.shows_a_frame, port)), {}


def _tool(command: str, suffix: str | None, *flags: object) -> Callable[[Bench], Result]:
    def row(bench: Bench) -> Result:
        output = [bench.folder / f"{command}{suffix}"] if suffix else []
        return measure(BIN / "ns-splat", command, bench.splat("splats/bonsai.sog"), *output, *flags), {}

    return row


def _python(bench: Bench) -> Result:
    inputs, report = [bench.splat("fountain/opensplat.ply"), bench.capture("fountain")], bench.folder / "python.json"
    usage = measure(sys.executable, _HERE / "interfaces.py", *inputs, bench.steps, report)
    return usage, json.loads(report.read_text())


ROWS: dict[str, Callable[[Bench], Result]] = {
    "start-up": lambda _: (measure(BIN / "ns-train", "splat", "--help"), {}),
    "splat": _splat,
    "splat-no-points": lambda bench: bench.train("fox", "splat", "--data", bench.data / "fox"),
    "reorg": partial(_improve, "reorg", "fountain"),
    "instgs": partial(_improve, "instgs", "hall/part_a"),
    "graphreg": _graphreg,
    "graphreg-objects": lambda bench: _graphreg(bench, "--ablation.nodes", "all"),
    "ground": _ground,
    "eval": lambda bench: bench.on_run("ns-eval", "--output-path", bench.folder / "eval.json"),
    "render": lambda bench: bench.on_run("ns-render", "dataset", "--output-path", bench.folder / "renders"),
    "export": lambda bench: bench.on_run("ns-export", "gaussian-splat", "--output-dir", bench.folder / "export"),
    "viewer": _viewer,
    "view": _view,
    "info": _tool("info", None),
    "convert": _tool("convert", ".spz"),
    "transform": _tool("transform", ".ply", "--rotate", 10, 20, 30),
    "clean": _tool("clean", ".ply"),
    "python": _python,
}
_USUAL = tuple(ROWS)
_BY_GAUSSIANS = tuple(name for name in _USUAL if name not in ("start-up", "splat-no-points", "graphreg-objects"))
_BY_PHOTOS, _BY_PARTS = ("splat", "reorg", "instgs"), ("graphreg", "ground")
SIZES = {
    "small": (Size(), _USUAL),
    "300k": (Size(300_000), _BY_GAUSSIANS),
    "3M": (Size(3_000_000), _BY_GAUSSIANS),
    "100-photos": (Size(photos=100), _BY_PHOTOS),
    "1000-photos": (Size(photos=1000), _BY_PHOTOS),
    "2-parts": (Size(), _BY_PARTS),
    "10-parts": (Size(parts=10), _BY_PARTS),
}
SizeName = Literal["small", "300k", "3M", "100-photos", "1000-photos", "2-parts", "10-parts"]


def main(
    sizes: tuple[SizeName, ...] = ("small",),
    rows: tuple[str, ...] = (),
    steps: int = 20,
    data: Path = DATA,
    keep: Path | None = None,
) -> None:
    """Prints a Markdown table. A row that fails prints its output, and the exit code is then 1.

    Args:
        sizes: Of the inputs.
        rows: Their names. By default, those whose work grows with the size.
        steps: Of each training.
        data: The test data.
        keep: A folder to leave the inputs and runs in.
    """
    if unknown := set(rows) - set(ROWS):
        sys.exit(f"there is no row {min(unknown)}; choose among {', '.join(ROWS)}")
    print("| Size | Row | Seconds | CPU seconds | Peak GB | Private GB | Seconds by stage |\n" + "|---" * 7 + "|")
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in sizes:
            size, usual = SIZES[name]
            bench = Bench(size, steps, data, (keep or Path(scratch)).absolute() / name)
            bench.folder.mkdir(parents=True, exist_ok=True)
            for row in rows or usual:
                os.environ["NS_SPLAT_CACHE"] = tempfile.mkdtemp(dir=scratch)
                try:
                    print(f"| {name} | {row} | {_cells(*ROWS[row](bench))} |", flush=True)
                except SystemExit as failure:
                    print(f"{name} {row} failed:\n{str(failure)[-2000:]}", file=sys.stderr)
                    failed = True
    sys.exit(failed)


def _cells(usage: Usage, stages: dict[str, float]) -> str:
    stages = stages and {"start and exit": usage.seconds - sum(stages.values())} | stages
    by_stage = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in stages.items())
    memory = f"{usage.peak_bytes / 1e9:.2f} | {usage.private_bytes / 1e9:.2f}"
    return f"{usage.seconds:.1f} | {usage.cpu_seconds:.1f} | {memory} | {by_stage}"


if __name__ == "__main__":
    tyro.cli(main)
