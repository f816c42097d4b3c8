"""The photos of a collection that place it, turned like the reference's views and described."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_ground.photos import patches_of, resized, tops, turned, upright, usable
from ns_ground.reference import KEYPOINTS, Reference
from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.vision.keypoints import Keypoints, keypoints

_PROBES, _PROBE_PATCHES = 3, 200


@dataclass(frozen=True, eq=False)
class Sample:
    photos: list[Photo]
    """In the collection's frame."""
    patches: list[Float[Tensor, "rows columns c"]]
    """Reduced like the reference's."""
    _resized: dict[int, list[Photo]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def cameras(self) -> list[Camera]:
        return [photo.camera for photo in self.photos]

    @cached_property
    def eyes(self) -> np.ndarray:
        return np.stack([camera.centre for camera in self.cameras])

    @cached_property
    def shown(self) -> list[Float[Tensor, "rows columns"]]:
        """How much of each patch counts."""
        return [usable(photo, *grid.shape[:2]).to(grid) for photo, grid in zip(self.photos, self.patches, strict=True)]

    @cached_property
    def keypoints(self) -> list[Keypoints]:
        return [keypoints(photo.rgb, KEYPOINTS, photo.mask) for photo in self.photos]

    def within(self, pixels: int) -> list[Photo]:
        """The photos at about that size. Every round and every hypothesis asks for the same few."""
        if pixels not in self._resized:
            self._resized[pixels] = [resized(photo, pixels) for photo in self.photos]
        return self._resized[pixels]

    def placed(self, world_from_source: Similarity) -> list[Camera]:
        return [camera.transformed(world_from_source) for camera in self.cameras]


def describe(reference: Reference, photos: Sequence[Photo]) -> Sample:
    photos = upright(photos, _up(reference, photos))
    patches = [reference.reduced(patches_of(photo, reference.dino)) for photo in track(photos, "Describing photos")]
    return Sample(photos, patches)


def _up(reference: Reference, photos: Sequence[Photo]) -> np.ndarray:
    """Where the photos' tops point when they are turned to look most like the reference's views."""
    known = F.normalize(torch.cat([view.patches[::2, ::2].flatten(0, 1) for view in reference.views]), dim=1)
    votes = np.zeros(3)
    for photo in evenly_spaced(photos, _PROBES):
        grids = (patches_of(turned(photo, quarters), reference.dino, _PROBE_PATCHES) for quarters in range(4))
        rows = (F.normalize(reference.reduced(grid).flatten(0, 1), dim=1) for grid in grids)
        likeness = np.array([float((each @ known.T).amax(dim=1).mean()) for each in rows])
        votes += (likeness.max() - likeness.mean()) * tops(photo.camera)[likeness.argmax()]
    return votes
