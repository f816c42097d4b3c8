"""The files that `ns-export` and `ns-eval` are about to write for one of our runs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ns_splat.files.atomic import replacing
from ns_splat.files.outputs import check_replaceable
from ns_splat.files.refusal import blaming
from ns_splat.files.splats.ply_tables import header
from ns_splat.host.callers import variable_of
from ns_splat.host.console import refusing, say
from ns_splat.scene.blocks import blocks
from ns_splat.scene.gaussians import Gaussians

_ROWS = 4096  # so that a block stays in the cache while its columns are interleaved


def guard_outputs(gaussians: Gaussians[Tensor]) -> None:
    """Refuses to replace a run's own file, and sees that an export is quick and keeps the origin and the mode."""
    if evaluation := variable_of("ComputePSNR.main", "self"):
        check_replaceable(evaluation.output_path)
    if exporter := variable_of("ExportGaussianSplat.main", "self"):
        path = exporter.output_dir / exporter.output_filename
        check_replaceable(path)
        if path.exists():
            say(f"Replacing the earlier {path}")
        if exporter.ply_color_mode == "sh_coeffs":
            _replace_writer(type(exporter), path, gaussians)


def _replace_writer(exporter: Any, path: Path, gaussians: Gaussians[Tensor]) -> None:
    """The exporter writes one value at a time, and knows no origin. It has no hook, so ours stands in for one call."""
    write_ply = exporter.write_ply

    def write_once(filename: str, count: int, columns: dict[str, np.ndarray]) -> None:
        exporter.write_ply = staticmethod(write_ply)
        if filename != str(path):
            write_ply(filename, count, columns)
            return
        with refusing(), blaming(path), replacing(path) as temporary, temporary.open("wb") as file:
            file.write(header(gaussians.numpy(), [("vertex", count, "float", list(columns))], ["Vertical Axis: z"]))
            for rows in blocks(count, _ROWS):
                file.write(np.column_stack([values[rows] for values in columns.values()]).astype("<f4").data)

    exporter.write_ply = staticmethod(write_once)
