"""`report.json` and `report.html`."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ns_splat.files.atomic import replacing
from ns_splat.scene.rendering import as_bytes
from ns_splat.training.scoring import Score

_PICTURE_SIDE = 900


@dataclass(frozen=True, eq=False)
class Picture:
    caption: str
    rgb: np.ndarray
    key: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)
    """What its colours stand for."""

    @staticmethod
    def of(name: str, score: Score) -> Picture:
        return Picture(f"{name}, {score.psnr:.2f} dB", as_bytes(score.image))

    @property
    def address(self) -> str:
        image, encoded = Image.fromarray(self.rgb), io.BytesIO()
        image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        image.save(encoded, "JPEG", quality=90)
        return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


@dataclass(frozen=True, eq=False)
class Bars:
    title: str
    bars: Sequence[tuple[str, float]]
    form: str = "{:,.0f}"
    """How a value is written."""
    faint: Container[str] = ()
    """The bars that are there for comparison."""


@dataclass(frozen=True, eq=False)
class Section:
    """A method's own part of the page. All of it is shown as text."""

    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()
    """The first row holds the headings."""
    pictures: Sequence[Sequence[Picture]] = ()
    """In rows."""
    plots: Sequence[Bars] = ()


def write_reports(
    folder: Path, facts: dict[str, Any], account: Any, pictures: Sequence[Sequence[Picture]] = ()
) -> None:
    """`pictures` has one row per photo."""
    with replacing(folder / "report.json") as temporary:
        temporary.write_text(json.dumps(facts, indent=2))
    values = facts | {"account": account, "pictures": pictures, "Bars": Bars}
    fill_page(Path(__file__).with_name("report.html.jinja"), values, folder / "report.html")


def fill_page(template: Path, values: dict[str, Any], path: Path) -> None:
    """Texts among the values stay text."""
    import jinja2

    with replacing(path) as temporary:
        page = jinja2.Template(template.read_text("utf-8"), autoescape=True).render(values)
        temporary.write_text(page, "utf-8", "replace")
