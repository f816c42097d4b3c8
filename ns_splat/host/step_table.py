"""The host's table of steps. Runs store this class's import path, so it must not move."""

from __future__ import annotations

import sys
import time
from dataclasses import replace
from typing import Any

from nerfstudio.configs.base_config import LocalWriterConfig
from nerfstudio.utils import writer

STEPS_PER_LOG = 50
_PATIENCE = 1.0  # seconds


class StepTable(writer.LocalWriter):
    """Unless `--logging.steps-per-log` was given, slow steps get a line about every second."""

    def __init__(self, config: LocalWriterConfig, banner_messages: list[str] | None = None) -> None:
        if not sys.stdout.isatty():  # A log cannot be redrawn, and would get the whole table for each new line.
            config = replace(config, max_log_size=0)
            print(*banner_messages or (), sep="\n")
        super().__init__(config, banner_messages)
        self._written = time.monotonic()

    def write_stats_log(self, step: int) -> None:
        every = writer.GLOBAL_BUFFER["steps_per_log"]
        if step % every == 0 or (every == STEPS_PER_LOG and time.monotonic() > self._written + _PATIENCE):
            super().write_stats_log(0)  # It only tests this number, and prints the last step's.
            self._written = time.monotonic()

    def _update_header(self, latest_map: dict[str, Any], new_key: bool) -> None:
        if self.config.max_log_size:
            super()._update_header(latest_map, new_key)
        elif new_key:  # The host would leave a resumed run's log without headings.
            print(f"{'Step (% Done)':<19}", *(f"{name:<20}" for name in latest_map if name in self.stats_to_track))


def continue_below() -> None:
    """After another line was printed. A terminal's table is redrawn over the lines above the cursor."""
    for table in writer.EVENT_WRITERS:
        if isinstance(table, writer.LocalWriter) and table.has_printed:
            del table.past_mssgs[2 : len(table.past_mssgs) - table.banner_len]
            table.has_printed = False
