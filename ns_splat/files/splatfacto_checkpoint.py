"""The Gaussians in a splatfacto checkpoint, from any device, without running any of its pickle."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.refusal import blaming
from ns_splat.files.run_folder import checkpoints_in
from ns_splat.files.splats.limits import check_count
from ns_splat.files.splats.rows import assemble
from ns_splat.scene import harmonics
from ns_splat.scene.blocks import assign
from ns_splat.scene.gaussians import Gaussians

_NAMES = ("means", "scales", "quats", "opacities", "features_dc", "features_rest")
_KEY = re.compile(rf"(?:module\.)?_model\.(?:module\.)?(?:gauss_params\.)?({'|'.join(_NAMES)})")
_NUMPY_SCALARS = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")


class _Ignored:
    """Stands in for the NumPy scalars that the host's schedulers save, which are not needed."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def latest_checkpoint(folder: Path) -> Path:
    steps = checkpoints_in(folder)
    if not steps:
        raise InputError(f"{folder}: no checkpoint: the run stopped before it saved one")
    return steps[max(steps)]


def read_checkpoint(path: Path) -> Gaussians[np.ndarray]:
    """In the host's frame."""
    with blaming(path, InputError, IndexError):
        means, log_scales, wxyz, opacities, constant, rest = _read_arrays(path)
        if rest.shape[1] == 0:  # Without higher bands, splatfacto stores the logit of the colour.
            constant = np.tanh(constant / 2) / np.float32(2 * harmonics.DC)
        rest = rest[:, : harmonics.coefficient_count(harmonics.MAX_DEGREE) - 1]
        sh = np.concatenate([constant[:, None], rest], axis=1).swapaxes(1, 2)
        stored = Gaussians(means, log_scales, wxyz, opacities.reshape(-1), sh)
        return assemble(path, len(stored), stored.sh_degree, lambda rows, block: assign(block, stored[rows]))


def _read_arrays(path: Path) -> list[np.ndarray]:
    import torch

    try:
        with torch.serialization.safe_globals([(_Ignored, name) for name in _NUMPY_SCALARS]):
            # Mapping leaves the optimiser's state, two thirds of the file, on disk.
            state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)["pipeline"]
        tensors = {match[1]: tensor for key, tensor in state.items() if (match := _KEY.fullmatch(key))}
    except Exception as error:  # A damaged archive or pickle can raise nearly anything.
        raise ValueError("it is damaged, or holds objects that cannot be read without running its code") from error
    if not all(isinstance(tensors.get(name), torch.Tensor) for name in _NAMES):
        raise ValueError("it does not hold splatfacto's Gaussians")
    if any(tensor.nbytes > path.stat().st_size for tensor in tensors.values()):
        raise ValueError("it is damaged: a tensor is larger than the file")
    check_count(tensors["means"].numel() // 3)
    return [tensors[name].detach().float().numpy() for name in _NAMES]
