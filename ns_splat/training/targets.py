"""The training photos as tensors, at the size that a step asks for."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int8, UInt8
from torch import Tensor

from ns_splat.files.captures.pictures import resample
from ns_splat.files.spilling import RESIDENT_BYTES
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.training.backdrop import Colour, backdrop_of, trimap
from shared_cuda import upload

_GPU_SHARE = 0.4  # of a GPU's free memory. The photos beyond it go there one at a time.
_SHORTEST_SIDE = 48  # Photos are not shrunk below this.


@dataclass(frozen=True, eq=False)
class Target:
    """A Photo on a device."""

    camera: Camera
    rgb: UInt8[Tensor, "h w 3"]
    alpha: UInt8[Tensor, "h w"] | None
    mask: Bool[Tensor, "h w"] | None
    trimap: Int8[Tensor, "h w"] | None = None
    """1 on a surface, -1 on a backdrop, and 0 where that is unclear. None for a photo that has no backdrop."""

    @staticmethod
    def of(photo: Photo, device: torch.device, shrink: float = 1.0, backdrop: Colour | None = None) -> Target:
        camera = photo.camera
        shrink = min(shrink, max(1.0, min(camera.width, camera.height) / _SHORTEST_SIDE))
        size = (round(camera.width / shrink), round(camera.height / shrink))

        def resized(pixels: np.ndarray) -> np.ndarray:
            return pixels if shrink == 1 else resample(pixels, *size)

        rgb = resized(photo.rgb)
        alpha = None if photo.alpha is None else upload(resized(photo.alpha), device)
        mask = None if photo.mask is None else upload(resized(photo.mask * np.uint8(255)) == 255, device)
        classes = None if backdrop is None or alpha is not None else upload(trimap(rgb, backdrop), device)
        return Target(camera.resized(*size), upload(rgb, device), alpha, mask, classes)

    def solid(self, pixels: Bool[Tensor, "h w"]) -> Bool[Tensor, "h w"]:
        """Those of the pixels that show a surface: not masked, not transparent, and not backdrop."""
        if self.mask is not None:
            pixels = pixels & self.mask
        if self.alpha is not None:
            pixels = pixels & (self.alpha == 255)
        return pixels if self.trimap is None else pixels & (self.trimap > 0)

    def without(self, pixels: Bool[Tensor, "h w"]) -> Target:
        """With these pixels masked too."""
        return replace(self, mask=~pixels if self.mask is None else self.mask & ~pixels)

    def over(self, background: Float[Tensor, "3"]) -> Tensor:
        """The photo with `background` behind its transparent parts: float32 if it has any, and else its bytes."""
        if self.alpha is None:
            return self.rgb
        return torch.addcmul(self.rgb, (255 - self.alpha)[..., None], background).div_(255)


class Targets:
    """Hands out the photos in a shuffled order that depends only on the seed and the step."""

    def __init__(self, photos: Sequence[Photo], device: torch.device, seed: int) -> None:
        self.photos = photos
        self.device = device
        self.seed = seed
        self.backdrop = backdrop_of(photos)
        self._capacity = RESIDENT_BYTES if device.type == "cpu" else _GPU_SHARE * torch.cuda.mem_get_info(device)[0]
        self._shrink = 1.0
        self._held_bytes = 0
        self._held: dict[int, Target] = {}
        self._coming: dict[tuple[int, float], Future[Target]] = {}
        self._loader = ThreadPoolExecutor(1)
        self._draws: dict[int, tuple[list[int], Tensor]] = {}

    @property
    def filled_cameras(self) -> list[Camera]:
        """Of the photos that show something in every pixel, unlike those of a subject that was cut out."""
        filled = [photo.camera for photo in self.photos if photo.alpha is None and photo.mask is None]
        return filled if self.backdrop is None else []

    def index_at(self, step: int) -> int:
        epoch, place = divmod(step, len(self.photos))
        return self._drawn_for(epoch)[0][place]

    def background_at(self, step: int, index: int) -> Float[Tensor, "3"]:
        """The photo's backdrop. Without one, a random colour, so that surfaces must become opaque."""
        return self._drawn_for(step // len(self.photos))[1][index]

    def get(self, index: int, shrink: float = 1.0) -> Target:
        if shrink != self._shrink:
            self._shrink = shrink
            self._held_bytes = 0
            self._held = {}
        if (target := self._held.get(index)) is None:
            coming = self._coming.pop((index, shrink), None)
            target = self._loaded(index, shrink) if coming is None else coming.result()
            if self._held_bytes < self._capacity:
                self._held[index] = target
                self._held_bytes += target.rgb.nbytes
        return target

    def prefetch(self, step: int) -> None:
        """Starts to load that step's photo in another thread, if there is no room to hold them all."""
        if self._held_bytes >= self._capacity and (index := self.index_at(step)) not in self._held:
            self._coming = {(index, self._shrink): self._loader.submit(self._loaded, index, self._shrink)}

    def _loaded(self, index: int, shrink: float) -> Target:
        return Target.of(self.photos[index], self.device, shrink, self.backdrop)

    def _drawn_for(self, epoch: int) -> tuple[list[int], Float[Tensor, "photos 3"]]:
        """The order of the photos, and each one's background."""
        if epoch not in self._draws:
            random = np.random.default_rng([self.seed, epoch])
            order = random.permutation(len(self.photos)).tolist()
            colours = random.random((len(self.photos), 3), np.float32)
            if self.backdrop is not None:
                colours[[photo.alpha is None for photo in self.photos]] = self.backdrop / 255
            self._draws = {epoch: (order, upload(colours, self.device))}
        return self._draws[epoch]
