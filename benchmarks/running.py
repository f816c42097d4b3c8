"""Runs the installed commands as users do, and measures them."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int


def measure(*command: object) -> Usage:
    """Wall time and peak resident memory of a process, which must succeed."""
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    return Usage(time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def train(runs: Path, name: str, method: str, *flags: object) -> tuple[Path, dict[str, Any], Usage]:
    """`ns-train` with its default viewer. The run's folder, its report and what it used."""
    place = ["--output-dir", runs, "--experiment-name", name, "--timestamp", "run"]
    usage = measure(Path(sys.executable).parent / "ns-train", method, *place, *flags)
    folder = runs / name / method / "run"
    return folder, json.loads((folder / "report.json").read_text()), usage
