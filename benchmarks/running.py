"""Runs the installed commands as users do, and measures them."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int
    """Resident."""
    cpu_seconds: float = 0.0
    private_bytes: int = 0
    """The peak without mapped files, which the system may drop. It is sampled."""


def measure(*command: object, until: Callable[[], bool] | None = None) -> Usage:
    """What a process used. It must succeed, unless it is a server, which is ended once `until` holds."""
    with tempfile.TemporaryFile("w+") as log:
        started, private = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        ended = False
        try:
            while not (waited := os.wait4(process.pid, os.WNOHANG))[0]:
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    private = max(private, memory.rss - getattr(memory, "shared", 0))
                if until and not ended and (ended := until()):
                    process.kill()
                time.sleep(0.02)
        except BaseException:
            process.kill()
            raise
        _, status, used = waited
        if status and not ended:
            log.seek(0)
            sys.exit(log.read())
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(time.perf_counter() - started, peak, used.ru_utime + used.ru_stime, private)


def train(
    runs: Path, name: str, method: str, *flags: object, programs: Path = BIN
) -> tuple[Path, dict[str, Any], Usage]:
    """`ns-train` with its default viewer. The run's folder, its report and what it used."""
    place = ["--output-dir", runs, "--experiment-name", name, "--timestamp", "run"]
    usage = measure(programs / "ns-train", method, *place, *flags)
    folder = runs / name / method / "run"
    return folder, json.loads((folder / "report.json").read_text()), usage
