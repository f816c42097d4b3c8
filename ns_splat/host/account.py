"""What a method adds to its run's reports and last lines."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ns_splat.host.report import Section


@dataclass
class Account:
    facts: dict[str, Any] = field(default_factory=dict)
    """Keys of `report.json`."""
    sections: list[Section] = field(default_factory=list)
    """The top of `report.html`."""
    lines: list[str] = field(default_factory=list)
    """For the terminal."""
    failures: list[str] = field(default_factory=list)
    """Why inputs were left out. With any, the result is written and the exit code is 1."""
    scored: bool = True
    """Whether the result is meant to look like the run's photos, and so gets their PSNR."""
    before: str = "input"
    """What the reports call the model's `before`."""
