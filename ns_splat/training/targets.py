"""The training photos as tensors, at the size that a step asks for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from ns_splat.files.captures.pictures import resample
from ns_splat.files.spilling import RESIDENT_BYTES
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo

_GPU_BYTES = 2 << 30  # The photos beyond these go to a GPU one at a time.
_SHORTEST_SIDE = 48  # Photos are not shrunk below this.


@dataclass(frozen=True, eq=False)
class Target:
    """A Photo on a device."""

    camera: Camera
    rgb: UInt8[Tensor, "h w 3"]
    alpha: UInt8[Tensor, "h w"] | None
    mask: Bool[Tensor, "h w"] | None

    @staticmethod
    def of(photo: Photo, device: torch.device, shrink: float = 1.0) -> Target:
        camera = photo.camera
        shrink = min(shrink, max(1.0, min(camera.width, camera.height) / _SHORTEST_SIDE))
        size = (round(camera.width / shrink), round(camera.height / shrink))

        def resized(pixels: np.ndarray) -> Tensor:
            pixels = pixels if shrink == 1 else resample(pixels, *size)
            return torch.from_numpy(pixels).to(device, non_blocking=True)

        alpha = None if photo.alpha is None else resized(photo.alpha)
        mask = None if photo.mask is None else resized(photo.mask * np.uint8(255)) == 255
        return Target(camera.resized(*size), resized(photo.rgb), alpha, mask)

    def over(self, background: Float[Tensor, "3"]) -> Tensor:
        """The photo with `background` behind its transparent parts: float32 if it has any, and else its bytes."""
        if self.alpha is None:
            return self.rgb
        return torch.addcmul(self.rgb, (255 - self.alpha)[..., None], background).div_(255)


class Targets:
    """Hands out the photos in a shuffled order that depends only on the seed and the step."""

    def __init__(self, photos: Sequence[Photo], device: torch.device, seed: int) -> None:
        self.photos, self._device, self._seed = photos, device, seed
        self._capacity = RESIDENT_BYTES if device.type == "cpu" else _GPU_BYTES
        self._on_black = [photo.alpha is None and _is_on_black(photo.rgb) for photo in photos]
        self._shrink, self._held = 1.0, 0
        self._ready: dict[int, Target] = {}
        self._draws: dict[int, tuple[list[int], Tensor]] = {}

    @property
    def filled_cameras(self) -> list[Camera]:
        """Of the photos that show something in every pixel, unlike those of a subject that was cut out."""
        pairs = zip(self.photos, self._on_black, strict=True)
        return [photo.camera for photo, black in pairs if photo.alpha is None and photo.mask is None and not black]

    def index_at(self, step: int) -> int:
        epoch, place = divmod(step, len(self.photos))
        return self._drawn_for(epoch)[0][place]

    def background_at(self, step: int, index: int) -> Float[Tensor, "3"]:
        """A random colour, so that surfaces must become opaque and transparent pixels must stay empty.

        A subject that was cut out on black gets black, or Gaussians would have to paint the void around it.
        """
        return self._drawn_for(step // len(self.photos))[1][index]

    def get(self, index: int, shrink: float = 1.0) -> Target:
        if shrink != self._shrink:
            self._shrink, self._held, self._ready = shrink, 0, {}
        if (target := self._ready.get(index)) is None:
            target = Target.of(self.photos[index], self._device, shrink)
            if self._held < self._capacity:
                self._ready[index] = target
                self._held += target.rgb.nbytes
        return target

    def _drawn_for(self, epoch: int) -> tuple[list[int], Float[Tensor, "photos 3"]]:
        """The order of the photos, and each one's background."""
        if epoch not in self._draws:
            random, count = np.random.default_rng([self._seed, epoch]), len(self.photos)
            order, colours = random.permutation(count).tolist(), random.random((count, 3), np.float32)
            colours[self._on_black] = 0
            self._draws = {epoch: (order, torch.from_numpy(colours).to(self._device, non_blocking=True))}
        return self._draws[epoch]


def _is_on_black(rgb: np.ndarray) -> bool:
    border = np.concatenate([rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]])
    return bool(np.mean(border.max(axis=1) <= 2) > 0.5)
