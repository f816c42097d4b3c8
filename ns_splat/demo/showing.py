"""The demo's table and its page."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table

from ns_splat.demo.gains import Gain
from ns_splat.report import Picture, fill_page
from ns_splat.scene.photo import Photo

_NOTE = "PSNR is on the held-out photos of both walks. A pose error is that of the rotation and of the scale."


def table_of(gains: Sequence[Gain]) -> Table:
    table = Table("Method", "Measured", box=box.HORIZONTALS, caption=_NOTE, caption_justify="left")
    for heading in ("Before", "After"):
        table.add_column(heading, justify="right", no_wrap=True)
    for gain in gains:
        for number, row in enumerate(gain.rows):
            table.add_row("" if number else gain.stage.method, *row)
        table.add_section()
    return table


def write_page(path: Path, seed: int, photos: Sequence[Photo], gains: Sequence[Gain]) -> None:
    pictures = [Picture("A photo of the room", photo.rgb) for photo in photos]
    values = {"seed": seed, "photos": pictures, "gains": gains, "note": _NOTE}
    fill_page(Path(__file__).with_name("page.html.jinja"), values, path)
