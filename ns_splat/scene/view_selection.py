"""Views of a splat that has no cameras, whether it is an object, a room or a street.

Training leaves Gaussians where photos saw them, a few pixels wide. So the views that resolve the most Gaussians lie
near the photos', and those from behind a wall or inside a floater resolve few. No axis needs to be up.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import lift
from ns_splat.scene.shapes import axes
from ns_splat.scene.subsample import subsampled
from ns_splat.scene.viewing import evenly_spaced
from shared_cuda import nearest

WIDTH, HEIGHT, FOCAL = 512, 384, 440.0
_PROBE = 128 * 96  # The pixels that a trial view is rendered in.
_TRIED = 400  # The most of the given cameras that are tried.
_ROUNDS = 5  # of the evolutionary search
_TRIALS = 72  # The views that are tried in a round.
_PARENTS = 12  # The best views of the first round, which the next one varies.
_TARGETS = 2000  # The surface points that views may look at.
_NEIGHBOURS = 24  # The Gaussians that give a point its normal.
_PIXELS = (2.0, 8.0)  # The range of a Gaussian's longest deviation in a first trial.
_RESOLVED = 3 / (WIDTH * HEIGHT)  # A Gaussian that fills this share of a chosen view is fully resolved.
_PHOTO_RESOLVED = 2e-5  # The same for a photo.
_AGAIN = 0.5  # What a Gaussian is worth to each further view, relative to the one before.


@torch.no_grad()
def select_views(gaussians: Gaussians[Tensor], count: int, seed: int = 0) -> list[Camera]:
    """Up to `count` views that show the splat well, best first. They agree on an up, which may be upside down."""
    gaussians = subsampled(gaussians)
    random = np.random.default_rng(seed)
    targets, normals, distances = surfaces(gaussians, random)
    # Without this, a Gaussian below a trial's pixel would be drawn a pixel wide.
    probed = replace(gaussians, antialiased=True)
    trials: list[NDArray[np.float64]] = []  # eye and target
    shown: list[tuple[Tensor, Tensor]] = []
    best: list[int] = []
    up = _up(normals)

    def fresh(index: int) -> NDArray[np.float64]:
        outwards = random.choice([-1, 1]) * normals[index] + 0.6 * random.normal(size=3)
        reach = distances[index] / np.exp(random.uniform(*np.log(_PIXELS))) / np.linalg.norm(outwards)
        return np.stack([targets[index] + reach * outwards, targets[index]])

    def varied(parent: NDArray[np.float64], index: int) -> NDArray[np.float64]:
        eye, target = parent + 0.25 * np.linalg.norm(parent[0] - parent[1]) * random.normal(size=(2, 3)) * [[1], [0.5]]
        return np.stack([eye, targets[index] if random.random() < 0.4 else target])

    for turn in track(range(_ROUNDS), "Choosing views"):
        for index in random.integers(len(targets), size=_TRIALS):
            explore = not best or random.random() < 0.2
            trials.append(fresh(index) if explore else varied(trials[random.choice(best)], index))
            shown.append(_shown(probed, _camera(trials[-1], up), _RESOLVED))
        best = cover(shown, len(gaussians), count if turn == _ROUNDS - 1 else _PARENTS * (1 + turn // 2))
    chosen = [trials[index] for index in best]
    up = _up(normals, np.array([target - eye for eye, target in chosen]).reshape(-1, 3))
    return [_camera(trial, up) for trial in chosen]


def best_views(gaussians: Gaussians[Tensor], cameras: Sequence[Camera], count: int) -> list[int]:
    """Up to `count` of the cameras that together show the most Gaussians, each several times. Best first."""
    probed = replace(gaussians, antialiased=True)
    tried = evenly_spaced(range(len(cameras)), _TRIED)
    shown = [_shown(probed, cameras[index], _PHOTO_RESOLVED) for index in track(tried, "Choosing photos")]
    return [tried[index] for index in cover(shown, len(gaussians), count)]


def _shown(gaussians: Gaussians[Tensor], camera: Camera, resolved: float) -> tuple[Tensor, Tensor]:
    """The Gaussians that a camera shows, and how well, from 0 to 1. One that fills the share `resolved` has 1."""
    probe = camera.within(_PROBE)
    shares = gaussians.means.new_full((probe.height, probe.width, 1), 1 / (probe.height * probe.width * resolved))
    visibility = lift(gaussians, probe, shares)[:, 0].clamp_(max=1)
    rows = (visibility > 0.1).nonzero()[:, 0]
    return rows.int(), visibility[rows].half()


def surfaces(gaussians: Gaussians[Tensor], random: np.random.Generator) -> tuple[NDArray[np.float64], ...]:
    """Places to look at, the surface's normal there, and the distance from which its Gaussians are a pixel wide."""
    opacities = gaussians.logit_opacities.sigmoid().double().numpy(force=True) + 1e-12
    drawn = random.choice(len(gaussians), 16 * _TARGETS, p=opacities / opacities.sum())
    some = gaussians[torch.from_numpy(np.unique(drawn)).to(gaussians.means.device)]
    places = some.means[:: 1 + len(some) // _TARGETS]
    around = nearest(some.means, places, min(_NEIGHBOURS, len(some)))[1]
    offsets = some.means[around] - some.means[around].mean(dim=1, keepdim=True)
    shapes = axes(some)
    scatter = offsets.mT @ offsets + (shapes @ shapes.mT)[around].sum(dim=1)
    normals = np.linalg.eigh(scatter.double().numpy(force=True))[1][:, :, 0]
    sizes = some.log_scales.amax(dim=1)[around].median(dim=1).values.double().exp()
    return places.double().numpy(force=True) + gaussians.origin, normals, FOCAL * sizes.numpy(force=True)


def cover(shown: list[tuple[Tensor, Tensor]], size: int, count: int) -> list[int]:
    """The `count` trials that together show the `size` Gaussians best, by lazy greedy set cover."""
    need = np.ones(size, np.float32)
    trials = [(rows.numpy(force=True), visibility.float().numpy(force=True)) for rows, visibility in shown]
    gains = np.full(len(shown), np.inf)
    chosen: list[int] = []
    while len(chosen) < count and gains.max() > 0:
        index = int(gains.argmax())
        rows, visibility = trials[index]
        gains[index] = need.take(rows) @ visibility
        if gains[index] >= gains.max() and gains[index] > 0:
            need[rows] *= 1 - (1 - _AGAIN) * visibility
            gains[index] = 0
            chosen.append(index)
    return chosen


def squareness(normals: NDArray[np.float64]) -> NDArray[np.float64]:
    """For every fourth normal, the share of the surfaces that lie along it or square to it."""
    cosines = np.abs(normals[::4] @ normals.T)
    return (np.exp(-np.square(cosines / 0.15)) + np.exp((cosines**2 - 1) / 0.15**2)).mean(axis=1)


def _up(normals: NDArray[np.float64], forwards: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
    """The direction that most surfaces lie along or square to. Of several, the one that the views look across."""
    merits = squareness(normals)
    if forwards is not None and len(forwards):
        merits *= 1 - np.square(normals[::4] @ (forwards / np.linalg.norm(forwards, axis=1)[:, None]).T).mean(axis=1)
    return normals[::4][merits.argmax()]


def _camera(trial: NDArray[np.float64], up: NDArray[np.float64]) -> Camera:
    return Camera.looking_at(trial[0], trial[1], up, FOCAL, WIDTH, HEIGHT)
