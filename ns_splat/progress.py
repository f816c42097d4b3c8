"""Progress of the stages that are not training steps.

A stage that ends quickly shows nothing. A longer one gets a bar on a terminal, and elsewhere a line now and then
on this module's logger, at the level DEBUG. Stages may nest, and their names are shown as they are.
"""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

Item = TypeVar("Item")

logger = logging.getLogger(__name__)

_QUIET = 1.5  # seconds before a stage is shown
_BETWEEN_LINES = 15.0  # seconds


def say(line: str) -> None:
    """Tells whoever watches a run. Unlike a notice, the line is not kept for the report."""
    logger.info(line)


@dataclass(eq=False)
class Stage:
    doing: str
    total: int | None
    done: int = 0
    since: float = field(default_factory=time.monotonic)

    @property
    def state(self) -> str:
        return f"{self.done} of {self.total}, " * bool(self.total) + f"{time.monotonic() - self.since:.0f} s"


class _Display(threading.Thread):
    """Lives from the start of an outermost stage to its end."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.stages: list[Stage] = []
        self.ended = threading.Event()

    def run(self) -> None:
        if self.ended.wait(_QUIET):
            return
        from rich.console import Console
        from rich.live import Live

        terminal = Console(stderr=True)
        if terminal.is_interactive:
            with Live(console=terminal, transient=True, redirect_stdout=sys.stdout.isatty(), get_renderable=self._bars):
                self.ended.wait()
        while not self.ended.is_set():
            logger.debug("; ".join(f"{stage.doing}: {stage.state}" for stage in self.stages[:]))
            self.ended.wait(_BETWEEN_LINES)

    def _bars(self) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 1))
        for stage in self.stages[:]:
            table.add_row(Text(stage.doing), ProgressBar(stage.total, stage.done, width=24), Text(stage.state))
        return table


_own = threading.local()


@contextmanager
def working(doing: str, total: int | None = None) -> Iterator[Stage]:
    """Around a stage, or as a function's decorator. With a `total`, raise the stage's `done` as it goes."""
    display = getattr(_own, "display", None)
    stage = Stage(doing, total)
    if display is None or not display.stages:
        display = _own.display = _Display()
        if threading.current_thread() is threading.main_thread():  # Two displays would garble each other.
            display.start()
    display.stages.append(stage)
    try:
        yield stage
    finally:
        display.stages.remove(stage)
        if not display.stages:
            display.ended.set()
            if display.is_alive() and display is not threading.current_thread():
                display.join()


def track(items: Iterable[Item], doing: str, total: int | None = None) -> Iterator[Item]:
    """The items, counted as a stage."""
    with working(doing, len(items) if total is None and isinstance(items, Sized) else total) as stage:
        for item in items:
            yield item
            stage.done += 1
