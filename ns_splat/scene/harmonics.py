"""Spherical harmonics in the order and signs of standard splat files."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

MAX_DEGREE = 3
DC = 0.5 / math.sqrt(math.pi)

Values = TypeVar("Values", bound=Any)


def colours(dc: Values) -> Values:
    """The base colours, from 0 to 1, of constant coefficients `sh[:, :, 0]`."""
    return dc * DC + 0.5


def dc(colours: Values) -> Values:
    return (colours - 0.5) / DC


def coefficient_count(degree: int) -> int:
    return (degree + 1) ** 2


def _polynomials(directions: NDArray[np.float64]) -> NDArray[np.float64]:
    """The 16 basis functions at unit directions, each band up to a common factor, which a rotation ignores."""
    x, y, z = directions.T
    xx, yy, zz = x * x, y * y, z * z
    r = math.sqrt
    bands = [
        [np.ones_like(x)],
        [-y, z, -x],
        [2 * x * y, -2 * y * z, (3 * zz - 1) / r(3), -2 * x * z, xx - yy],
        [
            -r(5) * y * (3 * xx - yy),
            r(120) * x * y * z,
            -r(3) * y * (5 * zz - 1),
            r(2) * z * (5 * zz - 3),
            -r(3) * x * (5 * zz - 1),
            r(30) * z * (xx - yy),
            -r(5) * x * (xx - 3 * yy),
        ],
    ]
    return np.stack([function for band in bands for function in band], axis=1)


def rotation_matrix(rotation: NDArray[np.float64], degree: int) -> NDArray[np.float64]:
    """The matrix that turns a column of coefficients along with the object that carries them."""
    probes = np.random.default_rng(0).normal(size=(64, 3))
    probes /= np.linalg.norm(probes, axis=1, keepdims=True)
    before, after = _polynomials(probes), _polynomials(probes @ rotation.T)
    matrix = np.zeros((coefficient_count(degree),) * 2)
    for band in range(degree + 1):
        span = slice(band**2, (band + 1) ** 2)
        matrix[span, span] = np.linalg.lstsq(after[:, span], before[:, span], rcond=None)[0]
    return matrix
