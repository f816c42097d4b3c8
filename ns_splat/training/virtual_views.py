"""Views from beside, above, closer and farther than the photos, to train on between them.

The photos leave free whatever they do not show: the far side of a Gaussian, and the order in which Gaussians sort
from elsewhere. A virtual view shows the photos' own pixels from there, so it holds those without inventing anything.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray

from ns_splat.scene.camera import Camera
from ns_splat.scene.viewing import random_side
from ns_splat.training.targets import Target
from ns_splat.training.warping import Warper, dilated

_COUNT = 128
_SUBJECTS = 64  # points of each photo that a view may look at
_TURN = 1.1  # The deviation of a view's direction from its photo's, along each axis, for unit vectors.
_DISTANCES = 0.6, 1.8  # shares of the photo's
_VAST = 1e18  # A depth at which there is no surface.
_OUTLINE = 7  # Pixels across the band around an outline in which a surface need not be opaque.


class VirtualViews:
    """A fixed set of views, each warped when it is first asked for."""

    def __init__(self, warper: Warper, origin: NDArray[np.float64], seed: list[int]) -> None:
        self._warper = warper
        self._seed = seed
        self._subjects = {
            photo: points[:, :: 1 + points.shape[1] // _SUBJECTS].T.numpy(force=True) + origin
            for photo, points in warper.surfaces.items()
            if points.shape[1]
        }
        self._made: dict[int, Target] = {}

    def get(self, number: int) -> Target | None:
        """None if no two photos agree on any surface."""
        number %= _COUNT
        if self._subjects and number not in self._made:
            self._made[number] = self._make(np.random.default_rng([*self._seed, number]))
        return self._made.get(number)

    def _make(self, random: np.random.Generator) -> Target:
        photo = list(self._subjects)[random.integers(len(self._subjects))]
        subject = random.choice(self._subjects[photo])
        lens = photo.camera
        distance = np.linalg.norm(lens.centre - subject)
        up = -lens.camera_from_world.rotation[1]
        direction = random_side(lens, subject, _TURN, random)
        eye = subject + direction / np.linalg.norm(direction) * distance * random.uniform(*_DISTANCES)
        camera = Camera.looking_at(eye, subject, up, lens.fx, lens.width, lens.height)
        sources = [photo, *self._warper.nearest(eye, subject, but=photo.index)[:3]]
        depth = self._warper.depth(camera, photo)
        colours, mask = self._warper.warped(camera, depth, sources)
        rgb = (255 * colours).round_().clamp_(0, 255).permute(1, 2, 0).to(torch.uint8).contiguous()
        open_pixels = dilated((depth > _VAST).float()[None], _OUTLINE)[0]
        return Target(camera, rgb, None, mask, (1 - open_pixels).to(torch.int8))
