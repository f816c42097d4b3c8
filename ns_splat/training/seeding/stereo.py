"""PatchMatch stereo (Bleyer et al., 2011) on a coarse grid: one slanted plane for each cell of a photo.

A plane is the vector `p` for which the surface behind a pixel's ray `r` has the inverse depth `p . r`. Zero is the
plane at infinity. The sparse points give the first guesses, and good planes spread to neighbouring cells.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from ns_splat.files.captures.pictures import resample
from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo

CELL = 5
"""The side of a cell, in pixels of the shrunken photo."""
_WINDOW = np.mgrid[-3:4:2, -3:4:2].reshape(2, -1).T  # The pixels that are compared, relative to a cell's centre.
_WINDOW_MIDDLE = [5, 10]
_SOURCES = 4  # photos that each photo is compared with
_PARALLAX = np.radians(
    [6, 35]
)  # A source counts fully between these angles. Less fixes no depth, more looks different.
_ROUNDS = ((5, 0.1), (2, 0.04), (1, 0.02), (3, 0.01), (1, 0.005))  # How far planes spread, in cells, and are varied.
_SMOOTHNESS = 0.1  # The cost of leaving the plane of a neighbour that has the same colour.
_SAME_COLOUR = 0.06
_NOISE = 0.01  # The contrast below which a cell is plain.
_UNSEEN, _WORST = 1.0, 1.3  # The costs of a source that does not have the cell in view, and of one that disagrees.
_GRAZING = 0.08  # The cosine of the flattest angle at which a plane may be seen.
_NEAREST = 1 / 30  # of the photo's median depth


@dataclass(frozen=True, eq=False)
class PlaneMap:
    """What stereo found for one photo. Arrays have one row for each cell, row by row."""

    camera: Camera
    """Of the shrunken photo."""
    planes: NDArray[np.float64]
    costs: NDArray[np.float32]
    """About 0.3 for a good match, and 1 for none."""
    costs_at_infinity: NDArray[np.float32]
    colours: NDArray[np.float32]
    contrasts: NDArray[np.float32]
    """The mean deviation of a cell's pixels from its colour."""
    shown: NDArray[np.bool_]
    """The cells that are neither masked nor transparent."""
    has_point: NDArray[np.bool_]
    """The cells that a sparse point projects into."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.camera.height // CELL, self.camera.width // CELL

    @property
    def rays(self) -> NDArray[np.float64]:
        return self.camera.rays(_centres(self.camera))

    def depth_ratios(
        self, points: NDArray[np.float64]
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
        """The points that are in view, their cells, and their depths over those of the cells' planes."""
        inside = np.flatnonzero(self.camera.sees(points))
        pixels, depths = self.camera.project(points[inside])
        cells = _cells(self.camera, pixels)
        return inside, cells, (self.planes[cells] * self.camera.rays(pixels)).sum(axis=1) * depths


def plane_maps(photos: Sequence[Photo], points: NDArray[np.float64], pixels: int, seed: int) -> list[PlaneMap]:
    """For each photo that has some of the sparse `points` in view, shrunk to about that many pixels."""
    views = [_View.of(photo, pixels) for photo in photos]
    views = [view for view in views if view.camera.sees(points).sum() >= _SOURCES]
    if len(views) < 2:
        return []
    normals = _normals(points)
    random = torch.Generator().manual_seed(seed)
    maps = []
    for view in track(views, "Finding surfaces"):
        inside = view.camera.sees(points)
        sources = _best_sources(view, views, points[inside])
        maps.append(_match(view, sources, points[inside], normals[inside], random))
    return maps


@dataclass(frozen=True, eq=False)
class _View:
    """A photo, shrunk to a whole number of cells."""

    camera: Camera
    rgb: Float[Tensor, "3 h w"]
    shown: NDArray[np.bool_]

    @staticmethod
    def of(photo: Photo, pixels: int) -> _View:
        small = photo.camera.within(pixels)
        columns, rows = max(1, small.width // CELL), max(1, small.height // CELL)
        rgb = torch.from_numpy(resample(photo.rgb, CELL * columns, CELL * rows)).permute(2, 0, 1) / 255
        shown = resample(photo.shown * np.uint8(255), columns, rows).ravel() > 230
        return _View(photo.camera.resized(CELL * columns, CELL * rows), rgb, shown)

    def colours_of(self, points: NDArray[np.float64]) -> Float[Tensor, "3 n"]:
        columns, rows = self.camera.project(points)[0].astype(int).T
        return self.rgb[:, rows, columns]


def _centres(camera: Camera) -> NDArray[np.float64]:
    return CELL * (np.mgrid[: camera.height // CELL, : camera.width // CELL].reshape(2, -1)[::-1].T + 0.5)


def _cells(camera: Camera, pixels: NDArray[np.float64]) -> NDArray[np.intp]:
    columns, rows = (pixels // CELL).astype(np.intp).T
    return rows * (camera.width // CELL) + columns


def _normals(points: NDArray[np.float64]) -> NDArray[np.float64]:
    near = points[KDTree(points).query(points, min(12, len(points)))[1]]
    near -= near.mean(axis=1, keepdims=True)
    return np.linalg.eigh(near.transpose(0, 2, 1) @ near)[1][:, :, 0]


def _best_sources(view: _View, views: Sequence[_View], points: NDArray[np.float64]) -> list[_View]:
    """The other views that between them see most of the view's points, at a useful parallax."""
    points = points[:: 1 + len(points) // 500]

    def directions(camera: Camera) -> NDArray[np.float64]:
        return (points - camera.centre) / np.linalg.norm(points - camera.centre, axis=1, keepdims=True)

    others = [other for other in views if other is not view]
    own = directions(view.camera)
    angles = np.arccos([(own * directions(other.camera)).sum(axis=1).clip(-1, 1) for other in others])
    worth = np.minimum(angles / _PARALLAX[0], 1) ** 2 * np.exp(-((angles / _PARALLAX[1]) ** 2))
    worth *= [other.camera.sees(points) for other in others]
    chosen: list[int] = []
    for _ in range(min(_SOURCES, len(others))):
        gains = (worth / (0.5 + worth[chosen].sum(axis=0))).sum(axis=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
    return [others[index] for index in chosen]


class _PhotometricCost:
    """How badly the sources match each cell of a view, when they are warped through the cell's plane."""

    def __init__(self, view: _View, sources: Sequence[_View], points: NDArray[np.float64]) -> None:
        camera = view.camera
        pixels = (_centres(camera) + _WINDOW[:, None]).clip(0.5, [camera.width - 0.5, camera.height - 0.5])
        rays = camera.rays(pixels.reshape(-1, 2)).reshape(len(_WINDOW), -1, 3)
        self._rays = _floats(rays.transpose(2, 0, 1))
        self._windows = view.rgb[:, pixels[..., 1].astype(int), pixels[..., 0].astype(int)]
        self.colours = self._windows.mean(dim=1)
        self.contrasts = (self._windows - self.colours[:, None]).abs().mean(dim=(0, 1))

        # A ray `r` meets a plane `p` at `turned + shift * (p . r)`, in a source's homogeneous coordinates from -1 to 1.
        turned, shifts, pictures = [], [], []
        for source in sources:
            lens = source.camera
            source_from_view = lens.camera_from_world @ camera.camera_from_world.inverse()
            intrinsics = np.array([[lens.fx, 0, lens.cx - lens.width / 2], [0, lens.fy, lens.cy - lens.height / 2]])
            intrinsics = np.vstack([2 * intrinsics / [[lens.width], [lens.height]], [0, 0, 1]])
            turned.append(rays @ (intrinsics @ source_from_view.rotation).T)
            shifts.append(intrinsics @ source_from_view.translation)
            picture = F.interpolate(source.rgb[None], view.rgb.shape[1:], mode="bilinear")[0]
            pictures.append(picture * _gain(view, source, points)[:, None, None])
        self._turned = _floats(np.transpose(turned, (3, 0, 1, 2)))
        self._shifts = _floats(np.transpose(shifts))[:, :, None, None]
        self._pictures = torch.stack(pictures)

    def __call__(self, planes: Float[Tensor, "cells 3"]) -> Float[Tensor, " cells"]:
        places = torch.addcmul(self._turned, self._shifts, (self._rays * planes.T[:, None]).sum(dim=0))
        grid = (places[:2] / places[2].clamp_min(1e-6)).permute(1, 2, 3, 0)
        errors = F.grid_sample(self._pictures, grid, padding_mode="border", align_corners=False).sub_(self._windows)
        offsets = errors.mean(dim=2, keepdim=True)
        texture = errors.sub_(offsets).abs_().mean(dim=(1, 2)) / (_NOISE + self.contrasts)
        colour = offsets.abs().mean(dim=(1, 2)) / (_SAME_COLOUR + _NOISE + self.contrasts)
        in_view = grid[:, _WINDOW_MIDDLE].abs().amax(dim=(1, 3)) < 1
        costs = (texture + colour).clamp_(max=_WORST).where(in_view, _UNSEEN).sort(dim=0).values
        # The surface may be hidden in some sources, so the best two count most.
        return 0.8 * costs[:2].mean(dim=0) + 0.2 * costs.mean(dim=0)


def _gain(view: _View, source: _View, points: NDArray[np.float64]) -> Float[Tensor, "3"]:
    """The factor for each channel that gives a source the view's exposure."""
    shared = points[source.camera.sees(points)]
    if len(shared) < 10:
        return torch.ones(3)
    return ((view.colours_of(shared) + 0.02) / (source.colours_of(shared) + 0.02)).median(dim=1).values


def _match(
    view: _View,
    sources: Sequence[_View],
    points: NDArray[np.float64],
    normals: NDArray[np.float64],
    random: torch.Generator,
) -> PlaneMap:
    """`points` are the sparse points in view, and `normals` theirs."""
    camera = view.camera
    photometric = _PhotometricCost(view, sources, points)
    rays = _floats(camera.rays(_centres(camera)))
    pixels, depths = camera.project(points)
    typical = 1 / float(np.median(depths))
    beside = _shifted_cells(camera, 1)
    alike = (-(photometric.colours[:, beside] - photometric.colours[:, None]).abs().mean(dim=0) / _SAME_COLOUR).exp()
    planes = torch.zeros_like(rays)
    at_infinity = photometric(planes)
    costs = at_infinity.clone()

    def roughness(candidates: Tensor) -> Tensor:
        change = candidates - planes[beside]
        gaps = (change * rays[beside]).sum(dim=2).abs() + (change * rays).sum(dim=2).abs()
        return (alike * (gaps / (0.1 * (candidates * rays).sum(dim=1) + 0.01 * typical)).clamp(max=1)).sum(dim=0)

    def attempt(candidates: Tensor, smoothness: float = _SMOOTHNESS) -> None:
        found = photometric(candidates)
        inverse_depths = (candidates * rays).sum(dim=1)
        possible = inverse_depths >= _GRAZING * candidates.norm(dim=1) * rays.norm(dim=1)
        possible &= inverse_depths < typical / _NEAREST
        better = possible & (found + smoothness * (roughness(candidates) - roughness(planes)) < costs)
        torch.where(better[:, None], candidates, planes, out=planes)
        torch.where(better, found, costs, out=costs)

    local_normals = normals @ camera.camera_from_world.rotation.T
    with np.errstate(divide="ignore", invalid="ignore"):
        tangent = local_normals / (local_normals * camera.camera_from_world.apply(points)).sum(axis=1, keepdims=True)
    nearest = KDTree(pixels).query(_centres(camera), _SOURCES)[1].T
    for guess in (*np.nan_to_num(tangent, posinf=0, neginf=0)[nearest], [0, 0, 1] / depths[nearest[0], None]):
        attempt(_floats(guess), smoothness=0)
    for reach, variation in _ROUNDS:
        for cells in _shifted_cells(camera, reach):
            attempt(planes[cells])
        attempt(planes * (variation * torch.randn(len(planes), 1, generator=random)).exp())
        tilt = (
            torch.randn(len(planes), 2, generator=random) * planes.norm(dim=1, keepdim=True) * min(0.5, 8 * variation)
        )
        attempt(planes + torch.cat([tilt, -(tilt * rays[:, :2]).sum(dim=1, keepdim=True)], dim=1))
        attempt(planes[beside].mean(dim=0))

    has_point = np.bincount(_cells(camera, pixels), minlength=len(planes)) > 0
    figures = costs.numpy(), at_infinity.numpy(), photometric.colours.T.numpy(), photometric.contrasts.numpy()
    return PlaneMap(camera, planes.double().numpy(), *figures, view.shown, has_point)


def _shifted_cells(camera: Camera, reach: int) -> Tensor:
    """For each cell, the four that are `reach` cells away along its row and column, or at the picture's edge."""
    cells = np.arange(camera.height * camera.width // CELL**2).reshape(camera.height // CELL, -1)
    padded = np.pad(cells, reach, mode="edge")
    corners = (reach, 0), (reach, 2 * reach), (0, reach), (2 * reach, reach)
    return torch.from_numpy(np.stack([padded[y : y + len(cells), x : x + cells.shape[1]].ravel() for y, x in corners]))


def _floats(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))
