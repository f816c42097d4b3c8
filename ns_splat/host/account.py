"""What a method adds to its run's reports and last lines."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.align.placement import Placement
from ns_splat.report import Bars, Picture, Section


@dataclass
class Account:
    facts: dict[str, Any] = field(default_factory=dict)
    """Keys of `report.json`."""
    sections: list[Section] = field(default_factory=list)
    """Of `report.html`."""
    plots: list[Bars] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    """With `plots`, the result at a glance, at the head of the page."""
    lines: list[str] = field(default_factory=list)
    """What the run gained, for the terminal and the head of the page."""
    files: dict[str, Path] = field(default_factory=dict)
    """What it wrote beside the splat and the report, each under a word."""
    commands: dict[str, str] = field(default_factory=dict)
    """What to run next, beside the viewer, each under a word."""
    failures: list[str] = field(default_factory=list)
    """Why inputs were left out. With any, the result is written and the exit code is 1."""
    scored: bool = True
    """Whether the result is meant to look like the run's photos, and so gets their PSNR."""
    before: str = "input"
    """What the reports call the model's `before`."""


def nothing_placed(inputs: Iterable[Path]) -> dict[str, Any]:
    """The facts of a run that is refused before it has tried to place its inputs."""
    reason = "the run ended before it was placed"
    return {"transforms": [Placement(path, None, np.empty((0, 3)), 1.0, reason).entry() for path in inputs]}
