"""The demo's commands. Each builds on those before it, and runs in the demo's folder."""

from __future__ import annotations

import json
import logging
import multiprocessing
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from ns_splat.demo.inputs import DUSK, WALKS
from ns_splat.errors import InputError
from ns_splat.progress import working

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    """One `ns-train` command of the demo."""

    name: str
    method: str
    flags: str
    steps: int

    @property
    def run(self) -> str:
        """The run's folder, within the demo's."""
        return f"runs/{self.name}/{self.method}/run"

    @property
    def page(self) -> str:
        """The file that shows the result in a browser, within the demo's folder."""
        return f"{self.name}.html"

    @property
    def command(self) -> str:
        """The command, without the flags that name its folder."""
        return f"ns-train {self.method} {self.flags} --max-num-iterations {self.steps}"

    def report(self, folder: Path) -> dict[str, Any]:
        """The run's `report.json`, or nothing if it has none."""
        path = folder / self.run / "report.json"
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def refusal(self, folder: Path) -> str:
        report = self.report(folder)
        return report.get("error") or " ".join(report.get("failures", ()))

    def finished_at(self, folder: Path) -> float:
        """When the run left its whole result, or minus infinity if it has not."""
        finished = self.report(folder) and not self.refusal(folder)
        return (folder / self.run / "report.json").stat().st_mtime if finished else float("-inf")

    def train(self, folder: Path) -> None:
        """Runs the `ns-train` of this Python, in a process that is forked from one that has imported nerfstudio."""
        place = ["--output-dir", "runs", "--experiment-name", self.name, "--timestamp", "run"]
        (folder / self.run / "report.json").unlink(missing_ok=True)
        log = folder / f"{self.name}.log"
        os.environ["PYTHONSAFEPATH"] = "1"  # That process must import nothing from the working directory.
        os.environ.setdefault("PYTHONWARNINGS", "ignore::FutureWarning")  # Importing nerfstudio would print several.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["nerfstudio.scripts.train"])
        process = context.Process(target=_ns_train, args=([*shlex.split(self.command), *place], folder, log))
        process.start()
        try:
            process.join()
        finally:
            process.terminate()
        if code := process.exitcode:
            reason = self.refusal(folder).rstrip(".") or f"exit code {code}"
            raise InputError(
                f"ns-train {self.method} failed: {reason}. See {log}. The demo goes on from here if run again"
            )


def _ns_train(words: list[str], folder: Path, log: Path) -> None:
    """The whole of a stage's process."""
    (script,) = entry_points(group="console_scripts", name="ns-train")
    os.chdir(folder)
    with log.open("w") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    sys.argv = words
    script.load()()


FIRST, SECOND = (Stage(walk, "splat", f"--data {walk} --budget 30000", 1500) for walk in WALKS)
MERGED = Stage("merged", "graphreg", f"--splats {FIRST.run} {SECOND.run} --budget 70%", 1000)
REBUILT = Stage("rebuilt", "reorg", f"--splat {MERGED.run} --budget 70%", 2000)
INSTANCED = Stage("instanced", "instgs", f"--splat {REBUILT.run}", 800)
GROUNDED = Stage("grounded", "ground", f"--reference {REBUILT.run} --collections {' '.join(DUSK)}", 8)
STAGES = (FIRST, SECOND, MERGED, REBUILT, INSTANCED, GROUNDED)


def run_stages(stages: Sequence[Stage], folder: Path, since: float) -> None:
    """Runs the stages in order, but skips those that finished after `since` and after the stage before them."""
    for number, stage in enumerate(stages, 1):
        done = stage.finished_at(folder) >= since
        logger.info(f"[{number}/{len(stages)}] {stage.command}{' (done earlier)' * done}")
        if not done:
            with working(f"ns-train {stage.method}"):
                stage.train(folder)
        since = max(since, stage.finished_at(folder))
