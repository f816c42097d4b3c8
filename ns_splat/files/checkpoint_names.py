"""How nerfstudio names a run's checkpoints."""

import re
from pathlib import Path


def checkpoints_in(folder: Path) -> dict[int, Path]:
    """By step. Stray files are passed over."""
    named = ((re.fullmatch(r"step-(\d+)\.ckpt", path.name), path) for path in folder.glob("*.ckpt"))
    return {int(match[1]): path for match, path in named if match}
