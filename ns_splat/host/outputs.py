"""The files that `ns-export` and `ns-eval` are about to write for one of our runs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ns_splat.files.outputs import check_replaceable
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.host.callers import variable_of
from ns_splat.host.console import say
from ns_splat.scene.gaussians import Gaussians


def guard_outputs(gaussians: Gaussians[Tensor]) -> None:
    """Refuses to replace a run's own file, and sees that an export keeps the origin and the antialiased mode."""
    if evaluation := variable_of("ComputePSNR.main", "self"):
        check_replaceable(evaluation.output_path)
    if exporter := variable_of("ExportGaussianSplat.main", "self"):
        path = exporter.output_dir / exporter.output_filename
        check_replaceable(path)
        if path.exists():
            say(f"Replacing the earlier {path}")
        if exporter.ply_color_mode == "sh_coeffs" and (gaussians.origin.any() or gaussians.antialiased):
            _complete_header(type(exporter), path, gaussians)


def _complete_header(exporter: Any, path: Path, gaussians: Gaussians[Tensor]) -> None:
    """The exporter has no hook after its writer, so that is wrapped for one call."""
    write_ply = exporter.write_ply

    def write_once(filename: str, *content: Any) -> None:
        exporter.write_ply = staticmethod(write_ply)
        write_ply(filename, *content)
        if filename == str(path):
            write_splat(replace(read_splat(path), origin=gaussians.origin, antialiased=gaussians.antialiased), path)

    exporter.write_ply = staticmethod(write_once)
