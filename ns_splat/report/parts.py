"""The pieces that a method fills its report with. Every text in them is shown as text, never as markup."""

from __future__ import annotations

import base64
import io
import shlex
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from ns_splat.training.scoring import Score

_LONGEST_SIDE = 1200  # pixels


@dataclass(frozen=True, eq=False)
class Picture:
    """An image with its label. The page lets the reader zoom into it."""

    caption: str
    rgb: np.ndarray
    """(h, w, 3) bytes."""
    key: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)
    """What the image's colours stand for."""

    @staticmethod
    def of(name: str, score: Score) -> Picture:
        """The render that was scored, labelled with its PSNR."""
        from ns_splat.scene.rendering import as_bytes

        return Picture(f"{name}, {score.psnr:.2f} dB", as_bytes(score.image))

    @property
    def address(self) -> str:
        """The image as a `data:` URL."""
        image = Image.fromarray(self.rgb)
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=90)
        return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


class Wipe:
    """Pictures of one view, laid over each other with a divider that the reader drags.

    The last is on the right. The reader chooses which of the others is on the left, and starts with the first.
    """

    def __init__(self, caption: str, *pictures: Picture) -> None:
        self.caption = caption
        self.pictures = pictures


@dataclass(frozen=True, eq=False)
class Bars:
    """A bar chart."""

    title: str
    bars: Sequence[tuple[str, float]]
    form: str = "{:,.0f}"
    """The format of a bar's value."""
    faint: Container[str] = ()
    """The names of the bars that are there for comparison."""


@dataclass(frozen=True, eq=False)
class Section:
    """A titled part of the page, below the outcome."""

    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()
    """The first row holds the headings."""
    pictures: Sequence[Sequence[Picture | Wipe]] = ()
    """Rows of pictures. A narrow screen shows them one below the other."""
    plots: Sequence[Bars] = ()


@dataclass
class Report:
    """What a method has to say about a run."""

    facts: dict[str, Any] = field(default_factory=dict)
    """The method's own keys of `report.json`."""
    sections: list[Section] = field(default_factory=list)
    plots: list[Bars] = field(default_factory=list)
    """The charts at the head of the page."""
    pictures: list[Picture | Wipe] = field(default_factory=list)
    """The pictures at the head of the page."""
    lines: list[str] = field(default_factory=list)
    """Sentences that follow the outcome, in the terminal and on the page."""
    files: dict[str, Path] = field(default_factory=dict)
    """The files that the run wrote, by a short label. The first holds the result."""
    commands: dict[str, str] = field(default_factory=dict)
    """Shell commands, by a short label. The first is the next step."""
    failures: list[str] = field(default_factory=list)
    """Why inputs were left out. With any, the result is written and the exit code is 1."""
    scored: bool = True
    """Whether the result is meant to look like the run's photos, and so gets their PSNR."""
    before: str = "input"
    """The name of the splat that the result is compared with."""
    outcome: str = ""
    """One plain sentence that says what the run gained. It opens the page."""


def command(*words: object) -> str:
    """A command line that a shell splits into exactly these words."""
    return shlex.join(map(str, words))
