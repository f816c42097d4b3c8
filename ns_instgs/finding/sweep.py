"""Where an upright object stands again on the same floor, by correlating the splat as a coarse volume.

SAM misses many copies, such as most windows of a row. A ball around the template is compared with the scene at every
place and turn at its height, which takes one Fourier transform a turn.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from ns_instgs.finding.point_cloud import PointCloud
from ns_instgs.finding.scene import SearchScene
from ns_splat.scene.similarity import Similarity, Vectors

Volume = NDArray[np.float32]
Placing = NDArray[np.float64]
"""Where the ball's centre lies in the grid, and its turn about the vertical in degrees: (height, x, y, turn)."""

_BALL = 9  # The ball's radius, in cells.
_SHIFTS = 3  # The heights that are tried, a cell apart. The floor is not quite level.
_OFFSETS = np.mgrid[-_BALL : _BALL + 1, -_BALL : _BALL + 1, -_BALL : _BALL + 1].astype(np.float32)
_DISTANCES = np.linalg.norm(_OFFSETS, axis=0) / _BALL
_WINDOW = np.exp(-np.square(_DISTANCES)) * (_DISTANCES <= 1)
_IN_BALL = _WINDOW > 0


def upright_copies(scene: SearchScene, template: PointCloud) -> list[Similarity]:
    """Each `copy_from_template` under which the template and its surroundings look alike. The likeliest is first."""
    sweep = _Sweep(scene, template)
    fits = sorted(map(sweep.refined, sweep.peaks()), key=lambda fit: -fit[1])
    ball_from_template = sweep.world_from_ball(sweep.home).inverse()
    least = scene.thresholds.sweep.min_ncc
    return [sweep.world_from_ball(placing) @ ball_from_template for placing, ncc in fits if ncc > least]


class _Sweep:
    """A level slab of the scene around the template, as a grid of shape (channels, heights, x, y)."""

    def __init__(self, scene: SearchScene, template: PointCloud) -> None:
        self.options = scene.thresholds.sweep
        cell = self.options.ball * template.radius / _BALL
        across = np.linalg.svd(scene.up[None])[2][1]
        rotation = np.stack([scene.up, across, np.cross(scene.up, across)])
        level = scene.means[scene.shown] @ rotation.T / cell
        centre = rotation @ template.centre / cell
        half = np.array([_BALL + _SHIFTS / 2, self.options.extent / 2, self.options.extent / 2])
        ends = np.quantile(level, [0.005, 0.995], axis=0)
        low = np.clip(ends[0] - _BALL, centre - half, centre - half[0])
        high = np.clip(ends[1] + _BALL, centre + half[0], centre + half)
        shape = (2 * _BALL + _SHIFTS, *(fft.next_fast_len(round(side), real=True) for side in (high - low)[1:]))
        self.grid_from_world = Similarity(rotation, -low - 0.5, 1 / cell)
        self.home = np.append(self.grid_from_world.apply(template.centre), 0)
        self.volume = _volume(scene, level - low, shape, cell)
        self.model = self.ball(self.home)
        gaps = template.tree.query(self.world_from_ball(self.home).apply(_OFFSETS[:, _IN_BALL].T))[0]
        self.windows = _WINDOW[_IN_BALL], np.exp(-np.square(gaps / (1.5 * cell)))
        """The weights of the ball's cells: all of them, and those at the template, which must itself be there."""

    def world_from_ball(self, placing: Placing) -> Similarity:
        return self.grid_from_world.inverse() @ Similarity(_turn(placing[3]), placing[:3])

    def ball(self, placing: Placing) -> Volume:
        """The volume's values in the ball, of shape (channels, cells)."""
        places = _turn(placing[3]) @ _OFFSETS[:, _IN_BALL] + placing[:3, None]
        return np.stack([ndimage.map_coordinates(channel, places, order=1) for channel in self.volume])

    def peaks(self) -> list[Placing]:
        """The other places whose NCC with the template's ball is a local maximum, each with its best turn."""
        shape = self.volume.shape[2:]
        spectra = fft.rfft2(self.volume)
        turns = np.arange(0, 360, self.options.turn_step)

        def correlated(spectra: np.ndarray, kernel: Volume) -> Volume:
            ours = fft.rfft2(kernel, shape).conj()
            slabs = (spectra[:, shift : shift + 2 * _BALL + 1] for shift in range(_SHIFTS))
            return fft.irfft2(np.stack([np.einsum("chxy,chxy->xy", slab, ours) for slab in slabs]), shape)

        def kernel(turn: float) -> Volume:
            ball = _centred(self.ball(np.append(self.home[:3], -turn)), self.windows[0])
            full = np.zeros((len(ball), *_WINDOW.shape), np.float32)
            full[:, _IN_BALL] = ball * self.windows[0]
            return full

        energy = np.square(_centred(self.model, self.windows[0])).sum(axis=0) @ self.windows[0]
        squares = correlated(fft.rfft2(np.square(self.volume).sum(axis=0, keepdims=True)), _WINDOW[None])
        energies = (squares - correlated(spectra[:1], _WINDOW[None]) ** 2 / _WINDOW.sum()).clip(min=0.1 * energy)
        ncc = np.stack([correlated(spectra, kernel(turn)) for turn in turns.tolist()]) / np.sqrt(
            energy * energies + 1e-12
        )
        best = ncc.max(axis=(0, 1))
        tops = np.argwhere((best == ndimage.maximum_filter(best, _BALL)) & (best > self.options.min_ncc))
        found = []
        for x, y in tops[np.argsort(-best[tuple(tops.T)])][: self.options.max_peaks]:
            turn, height = np.unravel_index(ncc[..., x, y].argmax(), ncc.shape[:2])
            found.append(np.array([height + _BALL, x + _BALL, y + _BALL, turns[turn]], np.float64))
        return [placing for placing in found if np.linalg.norm((placing - self.home)[:3]) > _BALL / 2]

    def refined(self, placing: Placing) -> tuple[Placing, float]:
        """The placing after Gauss-Newton steps towards the template's ball, and its lower NCC under the two windows."""
        steps = np.diag([0.5, 0.5, 0.5, 5.0])
        weights = np.sqrt(sum(self.windows))
        for _ in range(2):
            slopes = np.stack([(weights * (self.ball(placing + s) - self.ball(placing - s))).ravel() for s in steps])
            errors = (weights * (self.model - self.ball(placing))).ravel()
            # Noise in the slopes halves the step, and central differences halve it again.
            placing = placing + (4 * np.linalg.lstsq(slopes.T, errors, rcond=None)[0]).clip(-2, 2) @ steps
        ball = self.ball(placing)
        return placing, min(_ncc(ball, self.model, window) for window in self.windows)


def _volume(scene: SearchScene, places: Vectors, shape: tuple[int, ...], cell: float) -> Volume:
    """How full each cell is, and that times its brightness and times its hue. `places` are the shown Gaussians'."""
    inside = ((places >= 0) & (places < shape)).all(axis=1)
    rows = np.flatnonzero(scene.shown)[inside]
    cells = np.ravel_multi_index(tuple(places[inside].astype(np.int64).T), shape)
    masses = scene.opacities[rows] * np.minimum(scene.areas[rows] / cell**2, 2)
    red, green, blue = np.sqrt(scene.colours[rows]).T
    values = (0.5, 2 * (red + green + blue) / 3 - 1, 2 * (red - blue))
    sums = np.stack([np.bincount(cells, masses * some, np.prod(shape)).reshape(shape) for some in values])
    sums = ndimage.gaussian_filter(sums.astype(np.float32), 0.7, axes=(1, 2, 3), radius=2)
    density = 2 * sums[0] + 1e-6
    return sums * (1 - np.exp(-density / 0.3)) / density


def _turn(degrees: float) -> Vectors:
    return Rotation.from_rotvec([degrees, 0, 0], degrees=True).as_matrix()


def _centred(ball: Volume, window: np.ndarray) -> Volume:
    """The ball less its mean fullness. Colours keep their mean, as dark is unlike bright."""
    centred = ball.copy()
    centred[0] -= ball[0] @ window / window.sum()
    return centred


def _ncc(first: Volume, second: Volume, window: np.ndarray) -> float:
    balls = np.stack([(_centred(ball, window) * np.sqrt(window)).ravel() for ball in (first, second)])
    return float(balls[0] @ balls[1] / (np.linalg.norm(balls, axis=1).prod() + 1e-12))
