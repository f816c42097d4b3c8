"""Puts the engine, our scripts and a scene into one HTML file."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.inputs import check_not_read, location_of
from ns_splat.files.outputs import check_replaceable, check_writable, say_replaced
from ns_splat.files.refusal import blaming
from ns_splat.files.rewriting import joined_inputs, reduced
from ns_splat.files.splats import DEFAULT_SPZ, SpzOptions
from ns_splat.page import library
from ns_splat.progress import working
from ns_splat.scene.scene_edits import Scene

if TYPE_CHECKING:
    from ns_splat.files.posed_scene import PosedScene

logger = logging.getLogger(__name__)

_LONGEST_STRING = 500_000_000  # characters. Chromium holds 2^29.


@working("Writing the page")
def write_page(posed: PosedScene, path: Path, location: Sequence[float] | None = None) -> None:
    """Whole or not at all. The page takes its title from the file's name, and holds no path of this machine.

    It states the latitude, longitude and altitude of `location`, if that is given.
    """
    from ns_splat.page.content import as_text, content_of
    from ns_splat.report import fill_page

    library.check_available()
    with blaming(path, InputError):
        content = content_of(posed)
        if sum(len(part["sog"]) for part in content["parts"]) > _LONGEST_STRING:
            raise InputError("the splat is too large for a browser to open as one file")
        engine = as_text(library.gzipped_engine())
        values = {"title": path.stem, "content": content, "engine": engine, "licence": library.licence()}
        fill_page(Path(__file__).with_name("page.html.jinja"), values | {"location": location}, path)


def check_page_output(path: Path) -> None:
    """Raises InputError unless a page can be written there."""
    library.check_available()
    check_writable(path)


def convert_to_page(
    inputs: Sequence[Path],
    output: Path,
    up: np.ndarray | None = None,
    spz: SpzOptions = DEFAULT_SPZ,
    sh_degree: int | None = None,
    budget: str | None = None,
    keep_location: bool = False,
) -> None:
    """From splat files or runs in one frame. The first gives the photos."""
    from ns_splat.files.posed_scene import read_posed_scene

    check_page_output(output)
    check_replaceable(output)
    for path in inputs:
        check_not_read(output, path)
    location = location_of(inputs[0]) if keep_location else None
    posed = read_posed_scene(inputs[0], up, spz)
    added = [read_posed_scene(path, up, spz).scene for path in inputs[1:]]
    whole = joined_inputs(inputs, [posed.scene, *added], keep_location)

    def write(scene: Scene, path: Path) -> None:
        write_page(replace(posed, scene=scene), path, location)

    scene = reduced(whole, sh_degree, budget, output, write)
    with say_replaced(output):
        write(scene, output)
    logger.info(f"{output}: a page of {len(scene):,} Gaussians, {output.stat().st_size / 1e6:.1f} MB")
