"""Progress of the stages that are not training steps."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def track(items: Iterable[Item], doing: str, total: int | None = None) -> Iterable[Item]:
    """The items, behind a bar on a terminal. `doing` is shown as it is."""
    from rich import console, markup, progress

    terminal = console.Console(stderr=True)
    return progress.track(
        items, markup.escape(doing), total, console=terminal, transient=True, disable=not terminal.is_terminal
    )
