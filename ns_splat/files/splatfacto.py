"""A splatfacto run, brought back from the host's normalised frame into its capture's."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ns_splat.errors import InputError
from ns_splat.files.captures.host_frames import EARLY_HOST_FROM_COLMAP
from ns_splat.files.captures.layout import colmap_models, transforms_file
from ns_splat.files.captures.transforms import read_json
from ns_splat.files.refusal import blaming
from ns_splat.files.run_config import RunConfig
from ns_splat.files.splatfacto_checkpoint import latest_checkpoint, read_checkpoint
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity

logger = logging.getLogger(__name__)

_PARSER = "pipeline.datamanager.dataparser"


def read_splatfacto(config: RunConfig) -> tuple[Gaussians[np.ndarray], Path | None]:
    """The run's Gaussians and its capture. Without the capture, they are in the frame its cameras were solved in."""
    run = config.file.parent
    if config.text("pipeline.model.sh_degree") is None:
        raise InputError(f"{run}: it is a {config.text('method_name')} run, which has no Gaussians")
    checkpoint = latest_checkpoint(run / (config.path("relative_model_dir") or "nerfstudio_models"))
    parser = (config.class_name(_PARSER) or "").rpartition(".")[2]
    data = find_data(config)
    if data is None:
        logger.warning("The capture that %s was trained on is no longer where its config.yml says", run)
    host_from_capture = _host_from_capture(run, data if parser == "NerfstudioDataParserConfig" else None)

    gaussians = replace(
        read_checkpoint(checkpoint), antialiased=config.text("pipeline.model.rasterize_mode") == "antialiased"
    )
    if data and parser == "ColmapDataParserConfig":
        model = data / (config.path(f"{_PARSER}.colmap_path") or "colmap/sparse/0")
        if transforms_file(data) or colmap_models(data) != [model]:  # The folder alone would be read another way.
            data = model if model.is_dir() else None
    return gaussians.transformed(host_from_capture.inverse()), data


def find_data(config: RunConfig) -> Path | None:
    """The path may be relative to wherever training was started, which is usually a folder above the run."""
    data = config.path("data") or config.path("pipeline.datamanager.data") or config.path(f"{_PARSER}.data")
    if data is None:
        return None
    for start in (*config.file.resolve().parents, Path.cwd()):
        if transforms_file(start / data) or colmap_models(start / data):
            return (start / data).resolve()
    return None


def _host_from_capture(run: Path, data: Path | None) -> Similarity:
    """The saved transform starts before the `applied_transform` of `data`'s `transforms.json`, so that is taken off."""
    applied = np.eye(4)
    applied_scale = 1.0
    if data and (file := transforms_file(data)):
        content = read_json(file)
        with blaming(file):
            assumed = EARLY_HOST_FROM_COLMAP if (data / "colmap/sparse/0").exists() else Similarity()
            applied = _square(content.get("applied_transform", assumed.matrix))
            applied_scale = float(content.get("applied_scale", 1))

    path = run / "dataparser_transforms.json"
    saved = read_json(path)
    with blaming(path):
        scale = float(saved["scale"]) / applied_scale
        if not 0 < scale < np.inf:
            raise ValueError("its scale is not a positive number")
        return Similarity(scale=scale) @ Similarity.from_matrix(_square(saved["transform"]) @ np.linalg.inv(applied))


def _square(rows: ArrayLike) -> NDArray[np.float64]:
    return np.vstack([np.asarray(rows, dtype=np.float64).reshape(-1, 4)[:3], [0, 0, 0, 1]])
