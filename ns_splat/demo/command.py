"""`ns-splat demo`."""

from __future__ import annotations

import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ns_splat.errors import InputError
from ns_splat.progress import working

logger = logging.getLogger(__name__)

_MARK = ".demo-seed"


@dataclass(frozen=True)
class Demo:
    """Generate a furnished room, run all four methods on it, and show what each gained."""

    folder: Positional[Path] = Path("outputs/demo")
    """A new folder, or that of an earlier demo, which then goes on from where it stopped."""
    seed: int = 0
    """Chooses the pictures on the walls, the places of the chairs, and the frames that the methods must find."""

    def run(self) -> None:
        folder = self.folder.expanduser().resolve()
        claim(folder, self.seed)
        from rich.console import Console

        from ns_splat.demo.gains import Results
        from ns_splat.demo.inputs import TRUTH, write_inputs
        from ns_splat.demo.showing import table_of, write_pages
        from ns_splat.demo.stages import INSTANCED, STAGES, run_stages

        if not (folder / TRUTH).exists():
            logger.info(f"Generating a room in {folder}")
            write_inputs(folder, self.seed)
        run_stages(STAGES, folder, since=(folder / TRUTH).stat().st_mtime)
        with working("Measuring"):
            gains = Results(folder).gains()
        write_pages(folder, self.seed, gains)
        Console().print(table_of(gains))
        print(f"Page: {folder / 'demo.html'}")
        print(f"View: ns-viewer --load-config {shlex.quote(str(folder / INSTANCED.run / 'config.yml'))}")


def claim(folder: Path, seed: int) -> None:
    """Marks a new or empty folder as the demo's. Any other is refused, as the demo replaces files."""
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            (folder / _MARK).write_text(str(seed))
        if not (folder / _MARK).is_file():
            raise InputError(f"{folder}: it holds files that are not a demo's; name a new folder")
        if (earlier := (folder / _MARK).read_text()) != str(seed):
            raise InputError(f"{folder}: it holds the demo of --seed {earlier}; name a new folder")
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from error
