"""Training targets for a splat without photos: its own render from a new view at every step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import render
from ns_splat.scene.view_selection import FOCAL, HEIGHT, WIDTH, surfaces
from ns_splat.training.targets import Target, Targets

_STORED = 0.25  # The share of the steps on the stored renders, which are from where the splat looks best.
_PIXELS = (1.0, 8.0)  # The range of a Gaussian's longest deviation at the place that a new view looks at.
_JUDGED = 24  # The views that choose between two results.


class FreshViews(Targets):
    """A fixed set of views leaves the rest of a splat free to drift. These come from all sides, near and far."""

    def __init__(self, original: Gaussians[Tensor], renders: Sequence[Photo], seed: int) -> None:
        super().__init__(renders, original.means.device, seed)
        self._original = original
        self._places, _, self._distances = surfaces(original, np.random.default_rng(seed))
        self._step: int | None = None

    def index_at(self, step: int) -> int:
        """The next `get` then gives this step's view. Any other gives the stored render."""
        self._step = step
        return super().index_at(step)

    @torch.no_grad()
    def get(self, index: int, shrink: float = 1.0) -> Target:
        step = self._step
        self._step = None
        stored = self.photos[index].camera
        camera = stored if step is None else self._camera(np.random.default_rng([self.seed, 1, step]), index)
        if camera is stored:
            return super().get(index, shrink)
        found = render(self._original, camera)
        rgb, alpha = ((255 * values.clamp(0, 1)).round_().byte() for values in (found.image, found.alpha))
        return Target(camera, rgb.contiguous(), alpha, None)

    def prefetch(self, step: int) -> None:
        """Most views are drawn when they are due, so nothing is loaded ahead."""

    @torch.no_grad()
    def closest(self, candidates: Sequence[Gaussians[Tensor]]) -> Gaussians[Tensor]:
        """The one that looks most like the original over black and over white, mostly in views that no step had."""
        random = np.random.default_rng([self.seed, 2])
        errors = self._original.means.new_zeros(len(candidates))
        for index in random.integers(len(self.photos), size=_JUDGED):
            camera = self._camera(random, index)
            truth = _over_black_and_white(self._original, camera)
            for number, candidate in enumerate(candidates):
                errors[number] += (_over_black_and_white(candidate, camera) - truth).square().mean()
        return candidates[int(errors.argmin())]

    def _camera(self, random: np.random.Generator, index: int) -> Camera:
        """That stored render's, or one that looks at a random place from a random side."""
        if random.random() < _STORED:
            return self.photos[index].camera
        place = random.integers(len(self._places))
        direction, up = random.normal(size=(2, 3))
        distance = self._distances[place] / np.exp(random.uniform(*np.log(_PIXELS)))
        eye = self._places[place] + distance * direction / np.linalg.norm(direction)
        return Camera.looking_at(eye, self._places[place], up, FOCAL, WIDTH, HEIGHT)


def _over_black_and_white(gaussians: Gaussians[Tensor], camera: Camera) -> Tensor:
    found = render(gaussians, camera)
    return torch.stack([found.image, found.image + 1 - found.alpha[..., None]]).clamp_(0, 1)
