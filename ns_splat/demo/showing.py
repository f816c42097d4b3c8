"""The demo's table and its pages."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.table import Table

from ns_splat.demo.gains import Gain
from ns_splat.errors import InputError
from ns_splat.page import write_page
from ns_splat.report import command, fill_page

logger = logging.getLogger(__name__)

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


def write_pages(folder: Path, seed: int, gains: Sequence[Gain]) -> None:
    """Writes `demo.html`, and beside it a page for each method's result if this installation can make those."""
    try:
        for gain in gains:
            write_page(gain.result, folder / gain.stage.page)
        with_pages = True
    except InputError as error:
        logger.warning(f"The results have no pages of their own: {error}")
        with_pages = False
    values = {"seed": seed, "gains": gains, "folder": folder, "with_pages": with_pages, "note": _NOTE}
    fill_page(Path(__file__).with_name("page.html.jinja"), values | {"command": command}, folder / "demo.html")
