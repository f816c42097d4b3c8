"""The parts in one frame, at one exposure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ns_graphreg.parts import Part
from ns_splat.align.deformation import Deformation
from ns_splat.files.spilling import spilled
from ns_splat.scene import harmonics
from ns_splat.scene.blocks import joined
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity, Vectors


@dataclass(frozen=True, eq=False)
class Placed:
    """A part in the first one's frame and exposure."""

    gaussians: Gaussians[Tensor]
    cameras: list[Camera]
    photos: list[Photo]
    held_out: list[Photo]
    bent: bool = False
    """Whether it was deformed, to undo its drift."""

    @staticmethod
    def of(part: Part, world_from_part: Similarity | Deformation, gain: Vectors | None = None) -> Placed:
        import cv2

        factors = np.ones(3) if gain is None else gain
        levels = np.rint(np.arange(256)[:, None, None] * factors).clip(max=255).astype(np.uint8)

        @cache
        def carried(camera: Camera) -> Camera:
            if isinstance(world_from_part, Similarity):
                return camera.transformed(world_from_part)
            return world_from_part.carry_camera(camera, part.seen_by(camera))

        def moved(photo: Photo) -> Photo:
            rgb = photo.rgb if (factors == 1).all() else np.asarray(cv2.LUT(photo.rgb, levels), np.uint8)
            return replace(photo, camera=carried(photo.camera), rgb=rgb)

        gaussians = part.gaussians
        if isinstance(world_from_part, Deformation):
            gaussians = world_from_part.carry_gaussians(gaussians.numpy()).to(gaussians.means.device)
        elif not np.array_equal(world_from_part.matrix, np.eye(4)):
            gaussians = gaussians.transformed(world_from_part)
        photos = spilled(map(moved, part.photos))
        held_out = spilled(map(moved, part.held_out))
        bent = isinstance(world_from_part, Deformation)
        return Placed(exposed(gaussians, factors), list(map(carried, part.cameras)), photos, held_out, bent)

    def as_part(self) -> Part:
        """For registering others against it."""
        return Part(self.gaussians, self.photos, given_cameras=self.cameras)


def exposed(gaussians: Gaussians[Tensor], gain: Vectors) -> Gaussians[Tensor]:
    """The Gaussians with every colour, from every direction, times `gain`."""
    if (gain == 1).all():
        return gaussians
    factors = torch.as_tensor(gain).to(gaussians.sh)
    sh = gaussians.sh * factors[:, None]
    sh[:, :, 0] += (factors - 1) * 0.5 / harmonics.DC
    return replace(gaussians, sh=sh)


def union(splats: Sequence[Gaussians[Tensor]]) -> Gaussians[Tensor]:
    return joined([splat.numpy() for splat in splats]).to(splats[0].means.device)
