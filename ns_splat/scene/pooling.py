"""One Gaussian in place of a group, with the group's mean and covariance."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation

from ns_splat.scene.gaussians import Gaussians

_FLATTEST = 1e-3  # A float32 covariance does not resolve a thinner axis, relative to its longest.


def covariances_of(gaussians: Gaussians[np.ndarray]) -> NDArray[np.float64]:
    """(n, 3, 3)"""
    rotations = Rotation.from_quat(np.roll(gaussians.wxyz, -1, axis=1)).as_matrix()
    axes = rotations * np.exp(gaussians.log_scales, dtype=np.float64)[:, None]
    return np.einsum("nik,njk->nij", axes, axes)


def factored(covariances: np.ndarray) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The `log_scales` and `wxyz` of covariances (n, 3, 3)."""
    variances, rotations = np.linalg.eigh(covariances.astype(np.float64))
    rotations[:, :, 2] = np.cross(rotations[:, :, 0], rotations[:, :, 1])
    variances = np.maximum(variances, _FLATTEST**2 * variances[:, 2:]).clip(min=1e-36)
    wxyz = np.roll(Rotation.from_matrix(rotations).as_quat(), 1, axis=1)
    return (0.5 * np.log(variances)).astype(np.float32), wxyz.astype(np.float32)


def pooled(gaussians: Gaussians[np.ndarray], groups: np.ndarray, weights: np.ndarray) -> Gaussians[np.ndarray]:
    """For each group, the Gaussian with the weighted moments and the weighted mean colour of its members.

    `groups` numbers them from 0 without gaps, and `weights` are positive. The opacity is left to the caller: here it is
    the mean logit. A group of one keeps its Gaussian exactly.
    """
    shares = weights / np.bincount(groups, weights)[groups]
    mean = csr_array((shares, (groups, np.arange(len(groups)))))
    short_mean = mean.astype(np.float32)
    merged = gaussians.map(lambda array: (short_mean @ array.reshape(len(array), -1)).reshape(-1, *array.shape[1:]))
    means = mean @ gaussians.means.astype(np.float64)
    offsets = gaussians.means - means[groups]
    spreads = covariances_of(gaussians) + offsets[:, :, None] * offsets[:, None]
    several = np.bincount(groups) > 1
    if several.any():
        covariances = (mean @ spreads.reshape(-1, 9))[several].reshape(-1, 3, 3)
        merged.log_scales[several], merged.wxyz[several] = factored(covariances)
    return replace(merged, means=means.astype(np.float32))
