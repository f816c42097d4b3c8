"""Ctrl-C and SIGTERM."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ns_splat import ranks

_ECHO = 1.0  # seconds. A terminal and a launcher may both pass on the same key press.


@contextmanager
def handling(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Within the block, both signals go to the handler. Python allows that only in the main thread."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


@dataclass
class Stop:
    """A signal handler. It raises KeyboardInterrupt, except for the first signal while `unsaved`."""

    unsaved: bool = False
    """Whether there is work that only a checkpoint would keep."""
    number: int = 0
    """The signal that came."""
    agreed: int = 0
    """The signal that all ranks know of."""
    _since: float = 0.0

    def handle(self, number: int, _: Any) -> None:
        if self.number and time.monotonic() - self._since < _ECHO:
            return
        waiting = self.unsaved and not self.number
        self.number = number
        self._since = time.monotonic()
        if not waiting:
            raise KeyboardInterrupt
        os.write(2, b"\nStopping at the next checkpoint. Ctrl-C again stops now, and keeps the last one.\n")

    def agree(self) -> bool:
        """Whether any rank has had a signal. All ranks must ask together."""
        self.agreed = ranks.largest(self.number)
        return bool(self.agreed)

    @property
    def exit_code(self) -> int:
        return 128 + (self.number or self.agreed or signal.SIGINT)
