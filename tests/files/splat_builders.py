"""Generated splats, PLY files written without our code, and a comparison that ignores the order of rows."""

from dataclasses import replace

import numpy as np
from plyfile import PlyData, PlyElement
from scipy.spatial import KDTree

from ns_splat.scene.blocks import joined
from ns_splat.scene.gaussians import Gaussians

# Largest errors in position, log scale, rotation (radians), opacity, constant colour and higher bands, for
# `random_splat`. Each is half a quantisation step with some room, and far below what a swapped field would give.
PRECISION = {
    "ply": (0, 0, 1e-6, 0, 0, 0),
    "compressed.ply": (0.004, 0.003, 0.005, 0.002, 0.007, 0.016),
    "splat": (0, 1e-6, 0.03, 0.002, 0.008, None),
    "spz": (0.0003, 0.032, 0.005, 0.002, 0.014, 0.063),
    "sog": (0.0002, 0.02, 0.02, 0.002, 0.015, 0.01),
    "glb": (0, 1e-6, 1e-6, 1e-6, 0, 0),
    "gltf": (0, 1e-6, 1e-6, 1e-6, 0, 0),
}


def random_splat(count=300, degree=3, seed=0):
    rng = np.random.default_rng(seed)
    sh = rng.uniform(-0.8, 0.8, (count, 3, (degree + 1) ** 2))
    sh[:, :, 0] *= 2
    arrays = [rng.uniform(-2, 2, (count, 3)), rng.uniform(-6, -2, (count, 3)), rng.normal(size=(count, 4))]
    return Gaussians(*(array.astype(np.float32) for array in [*arrays, rng.uniform(-4, 4, count), sh]))


def with_sky(splat, distance=400, share=0.03):
    """The splat, and after it a few large Gaussians on a far shell around its middle."""
    sky = random_splat(round(share * len(splat)), splat.sh_degree, seed=7)
    sky.means[...] *= distance / np.linalg.norm(sky.means, axis=1, keepdims=True)
    sky.means[...] += np.median(splat.means, axis=0)
    sky.log_scales[...] = np.log(0.1 * distance) + (sky.log_scales + 4) / 4
    return joined([splat, replace(sky, origin=splat.origin)])


def columns_of(splat):
    rest = splat.sh[:, :, 1:].reshape(len(splat), -1)
    groups = {"f_dc": splat.sh[:, :, 0], "f_rest": rest, "scale": splat.log_scales, "rot": splat.wxyz}
    columns = dict(zip("xyz", splat.means.T, strict=True)) | {"opacity": splat.logit_opacities}
    return columns | {f"{name}_{i}": column for name, array in groups.items() for i, column in enumerate(array.T)}


def save_ply(path, columns, more=(), **options):
    table = np.rec.fromarrays(list(columns.values()), names=list(columns))
    PlyData([PlyElement.describe(table, "vertex"), *more], **options).write(path)
    return path


def errors(actual, expected):
    """The largest of each kind, with rows paired by position unless they are in the same order already."""
    assert len(actual) == len(expected)
    here, there = actual.means + actual.origin, expected.means + expected.origin
    if not np.allclose(here, there, rtol=0, atol=1e-4):
        rows = KDTree(here).query(there)[1]
        actual, here = actual[rows], here[rows]
    a, b = (g.wxyz / np.linalg.norm(g.wxyz.astype(float), axis=1, keepdims=True) for g in (actual, expected))
    opacity = [0.5 + 0.5 * np.tanh(g.logit_opacities.astype(float) / 2) for g in (actual, expected)]
    differences = [
        here - there,
        actual.log_scales - expected.log_scales,
        2 * np.minimum(np.linalg.norm(a - b, axis=1), np.linalg.norm(a + b, axis=1)),
        opacity[0] - opacity[1],
        actual.sh[:, :, 0] - expected.sh[:, :, 0],
        actual.with_sh_degree(3).sh[:, :, 1:] - expected.with_sh_degree(3).sh[:, :, 1:],
    ]
    return [float(np.abs(difference).max()) for difference in differences]


def assert_same(actual, expected, precision=PRECISION["ply"]):
    found = errors(actual, expected)
    assert all(limit is None or error <= limit for error, limit in zip(found, precision, strict=True)), found
    assert actual.sh_degree == (0 if precision[-1] is None else expected.sh_degree)


def assert_sound(splat):
    for array in splat.parameters().values():
        assert array.dtype == np.float32
        assert array.flags.c_contiguous and array.flags.writeable
        assert np.isfinite(array).all()
    assert splat.wxyz.any(axis=1).all()
