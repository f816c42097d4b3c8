"""Real lenses, and the pinholes that stand in for them. The distortion models are pycolmap's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ns_splat.optional import require
from ns_splat.scene.camera import Camera, on_grid
from ns_splat.scene.similarity import Similarity

MAX_DIAGONAL_DEGREES = 120
"""Undistorting widens no view beyond this. A pinhole's corners are then stretched fourfold."""
PINHOLES = {"SIMPLE_PINHOLE": ["f", "cx", "cy"], "PINHOLE": ["fx", "fy", "cx", "cy"]}
"""The parameters of COLMAP's models 0 and 1, which are read even where pycolmap cannot be installed."""
_MAX_WIDENING = 2.0
_GRID_CELLS = 256  # Distortion is evaluated at least this often along the longer side, and interpolated between.


@dataclass(frozen=True)
class Lens:
    """Intrinsics, with the first pixel's centre at (0.5, 0.5). Raises ValueError if they describe no camera."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    model: str = "PINHOLE"
    """COLMAP's name."""
    coefficients: tuple[float, ...] = ()
    """The model's parameters that follow the principal point."""

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (self.fx, self.fy, self.cx, self.cy, *self.coefficients))):
            raise ValueError("the camera's parameters are not all finite")
        if min(self.fx, self.fy, self.width, self.height) <= 0:
            raise ValueError("the camera's focal length and size must be positive")

    @staticmethod
    def from_colmap(model: str, width: int, height: int, parameters: Sequence[float]) -> Lens:
        names = parameter_names(model)
        if len(parameters) != len(names):
            raise ValueError(f"a {model} camera has {len(names)} parameters, not {len(parameters)}")
        at = names.index("cx")
        cx, cy, *coefficients = parameters[at:]
        return Lens(parameters[0], parameters[at - 1], cx, cy, width, height, model, tuple(coefficients))

    @property
    def fisheye(self) -> bool:
        return "FISHEYE" in self.model

    @property
    def distorts(self) -> bool:
        return self.fisheye or any(self.coefficients)

    def resized(self, width: int, height: int) -> Lens:
        return on_grid(self, width, height)

    def pinhole(self, camera_from_world: Similarity) -> Camera:
        """The widest pinhole of the same size and shape whose every pixel lies inside the photo."""
        fx, fy, cx, cy = _inscribed_pinhole(self) if self.distorts else (self.fx, self.fy, self.cx, self.cy)
        return Camera(camera_from_world, fx, fy, cx, cy, self.width, self.height)

    def project(self, rays: NDArray[np.float64]) -> NDArray[np.float64]:
        """Pixel positions of rays (..., 2), given as (x / z, y / z). NaN where the model has none."""
        flat = rays.reshape(-1, 2)
        bent = _unit_camera(self).img_from_cam(np.column_stack([flat, np.ones(len(flat))]))
        return bent.reshape(rays.shape) * [self.fx, self.fy] + [self.cx, self.cy]


@cache
def parameter_names(model: str) -> list[str]:
    """The parameters of a COLMAP camera model. Raises ValueError if no pinhole can stand in for it."""
    if model in PINHOLES:
        return PINHOLES[model]
    pycolmap = require("pycolmap", f"The camera model {model}")
    known = model in pycolmap.CameraModelId.__members__ and model != "INVALID"
    names = pycolmap.Camera(model=model).params_info.split(", ") if known else []
    if "cx" not in names:
        raise ValueError(f"the camera model {model} is not supported")
    return names


def undistortion_map(lens: Lens) -> NDArray[np.float32]:
    """(h, w, 2): for each pixel of the lens's pinhole, where it lies in the photo, as `cv2.remap` counts pixels."""
    import cv2

    fx, fy, cx, cy = _inscribed_pinhole(lens)
    step = max(1, max(lens.width, lens.height) // _GRID_CELLS)
    # One spare cell on each side, since enlarging does not extrapolate.
    x, y = ((np.arange(-1, math.ceil(size / step) + 1) + 0.5) * step for size in (lens.width, lens.height))
    coarse = lens.project(np.stack(np.meshgrid((x - cx) / fx, (y - cy) / fy), axis=-1)) - 0.5
    fine = cv2.resize(coarse.astype(np.float32), None, fx=step, fy=step, interpolation=cv2.INTER_LINEAR)
    return np.ascontiguousarray(fine[step : step + lens.height, step : step + lens.width], dtype=np.float32)


def _unit_camera(lens: Lens) -> Any:
    """The lens's distortion alone: a focal length of 1 and the principal point at 0."""
    pycolmap = require("pycolmap", "Undistorting photos")
    focals = [1.0] * parameter_names(lens.model).index("cx")
    return pycolmap.Camera(model=lens.model, width=1, height=1, params=[*focals, 0.0, 0.0, *lens.coefficients])


@lru_cache(maxsize=256)
@np.errstate(over="ignore", invalid="ignore")
def _inscribed_pinhole(lens: Lens) -> tuple[float, float, float, float]:
    """Grows a rectangle of rays about the photo's middle until it leaves the photo or the distortion folds back."""
    size = np.array([lens.width, lens.height])
    focal = np.array([lens.fx, lens.fy])
    middle = _unit_camera(lens).cam_from_img(((size / 2 - [lens.cx, lens.cy]) / focal)[None])[0]
    along = np.linspace(-1, 1, 33)
    edge = np.ones(33)
    sides = [(along, edge), (along, -edge), (edge, along), (-edge, along)]
    outline = np.concatenate([np.column_stack(side) for side in sides]) * size / 2 / focal

    limit = math.tan(math.radians(MAX_DIAGONAL_DEGREES / 2)) / math.hypot(*outline[0])
    fits = 0.0
    fails = min(_MAX_WIDENING, limit if lens.fisheye else max(limit, 1.0))
    for _ in range(4):
        widenings = np.linspace(fits, fails, 17)
        offsets = lens.project(middle + widenings[:, None, None] * outline) - size / 2
        inside = (np.abs(offsets[1:]) <= size / 2).all(axis=(1, 2))
        growing = (np.diff(np.linalg.norm(offsets, axis=2), axis=0) > 0).all(axis=1)
        good = int(np.cumprod(inside & growing).sum())
        fits = widenings[good]
        if good == len(inside):
            break
        fails = widenings[good + 1]
    if fits < 1 / _MAX_WIDENING**2:
        raise ValueError(f"its {lens.model} distortion is too strong to undo")
    fx, fy = focal / fits
    return float(fx), float(fy), float(lens.width / 2 - middle[0] * fx), float(lens.height / 2 - middle[1] * fy)
