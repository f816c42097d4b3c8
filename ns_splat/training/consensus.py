"""What the photos agree on, as of the last time that they were compared: virtual views, and masks of what passes by."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.progress import working
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.rendering import lift, render, shown_weights
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training import transients
from ns_splat.training.exposure import Exposure
from ns_splat.training.targets import Target, Targets
from ns_splat.training.virtual_views import VirtualViews
from ns_splat.training.warping import DepthPhoto, Warper

Scene = Gaussians[Tensor] | InstancedScene[Tensor]

_PHOTOS = 40  # that are warped
_SHARE, _LEAST_PIXELS = 0.16, 30_000  # A virtual view has this share of a photo's pixels.
_MOST_TURNS = 3
_OPAQUE = 0.9
_GHOST = 0.5  # The share of its blend weight that a Gaussian has in transient pixels.


class Consensus:
    def __init__(self, targets: Targets, gaussians: Gaussians[Tensor]) -> None:
        self._targets = targets
        self._frame = gaussians[:0].map(Tensor.clone)
        self._updates = 0
        self._photos: list[DepthPhoto] = []
        self._views: VirtualViews | None = None
        self._transients: dict[int, Bool[Tensor, "h w"]] = {}

    def virtual_view(self, number: int) -> Target | None:
        return None if self._views is None else self._views.get(number)

    def without_transients(self, index: int, target: Target) -> Target:
        """A photo's target with what passes by masked."""
        if index not in self._transients:
            return target
        return target.without(_resized(self._transients[index].float(), target.camera) > 0.5)

    @working("Comparing the photos")
    @torch.no_grad()
    def update(self, scene: Scene, exposure: Exposure) -> None:
        """Compares the photos through the depths that the scene has now."""
        photos = self._targets.photos
        with_depth = functools.partial(self._with_depth, scene=scene, log_gains=exposure.log_gains)
        self._updates += 1
        self._photos = []
        for index in evenly_spaced(range(len(photos)), _PHOTOS):
            camera = photos[index].camera
            self._photos.append(with_depth(index, max(_LEAST_PIXELS, _SHARE * camera.width * camera.height)))
        warper = self._warp()

        # The photos of a large capture take turns, as each weighs little. Those that were masked are all checked.
        turns = min(_MOST_TURNS, math.ceil(len(photos) / _PHOTOS))
        checked = sorted({*self._transients, *range(self._updates % turns, len(photos), turns)})
        small = functools.lru_cache(_PHOTOS)(lambda index: with_depth(index, transients.PIXELS))
        similar = exposure.similar.tolist()
        self._transients = {}
        for index in checked:
            adjacent = (small(other) for other in similar[index] if other != index)
            if (found := transients.transient_pixels(small(index), warper, adjacent)) is not None:
                self._transients[index] = found

    @torch.no_grad()
    def ghosts(self, gaussians: Gaussians[Tensor]) -> Bool[Tensor, " n"]:
        """The Gaussians that show mostly in transient pixels, and so have no second photo to support them."""
        photos = self._targets.photos
        in_transients = torch.zeros_like(gaussians.logit_opacities)
        if not self._transients:
            return in_transients > 0
        for index, pixels in self._transients.items():
            camera = photos[index].camera
            area = camera.width * camera.height / pixels.numel()
            in_transients += lift(gaussians, camera.resized(*pixels.shape[::-1]), area * pixels[..., None])[:, 0]
        indices = sorted({*self._transients, *(photo.index for photo in self._photos)})
        return in_transients > _GHOST * shown_weights(gaussians, [photos[i] for i in indices], transients.PIXELS)

    def state_dict(self) -> dict[str, Any]:
        photos = {photo.index: photo.pixels for photo in self._photos}
        return {"updates": self._updates, "photos": photos, "transients": self._transients}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["updates"] == self._updates:
            return
        device = self._targets.device
        self._updates = state["updates"]
        self._transients = {index: pixels.to(device) for index, pixels in state["transients"].items()}
        self._photos = [
            DepthPhoto(index, self._targets.photos[index].camera.resized(*pixels.shape[:0:-1]), pixels.to(device))
            for index, pixels in state["photos"].items()
        ]
        self._warp()

    def _warp(self) -> Warper:
        warper = Warper(self._photos, self._frame)
        self._views = VirtualViews(warper, self._frame.origin, [self._targets.seed, self._updates])
        return warper

    def _with_depth(self, index: int, pixels: float, scene: Scene, log_gains: Tensor) -> DepthPhoto:
        photo = self._targets.photos[index]
        shrink = math.sqrt(max(1.0, photo.camera.width * photo.camera.height / pixels))
        target = Target.of(photo, self._targets.device, shrink, self._targets.backdrop)
        rendering = render(scene, target.camera, with_depth=True)
        assert rendering.depth is not None
        depth = rendering.depth * (target.solid(rendering.alpha > _OPAQUE))
        colours = target.rgb.permute(2, 0, 1) / (255 * log_gains[index].exp())[:, None, None]
        return DepthPhoto(index, target.camera, torch.cat([colours, depth[None]]))


def _resized(values: Float[Tensor, "h w"], camera: Camera) -> Tensor:
    return F.interpolate(values[None, None], (camera.height, camera.width))[0, 0]
