"""The paper's meta-image: those photos of a collection that place it, with their cameras and features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from ns_ground.features.patches import patches_of, resized, sift, tops, turned, turns_towards, upright, usable
from ns_ground.reference import Reference, View
from ns_splat.files.captures import Shot, load_photos
from ns_splat.files.captures.matching import match
from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity, Vectors
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.vision.keypoints import Keypoints


@dataclass(frozen=True, eq=False)
class MetaImage:
    photos: list[Photo]
    """In the collection's frame, and turned the same way up as the reference's views."""
    patches: list[Float[Tensor, "rows columns c"]]
    """Components along the reference's principal axes."""
    turns: list[int]
    """The quarter turns that each photo was given."""
    _resized: dict[int, list[Photo]] = field(default_factory=dict, init=False, repr=False)
    _matches: dict[tuple[int, View], NDArray[np.intp]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def cameras(self) -> list[Camera]:
        return [photo.camera for photo in self.photos]

    @cached_property
    def centres(self) -> Vectors:
        return np.stack([camera.centre for camera in self.cameras])

    @cached_property
    def masks(self) -> list[Float[Tensor, "rows columns"]]:
        """How much of each patch counts."""
        return [usable(photo, *grid.shape[:2]).to(grid) for photo, grid in zip(self.photos, self.patches, strict=True)]

    @cached_property
    def keypoints(self) -> list[Keypoints]:
        return [sift(photo) for photo in self.photos]

    def matches(self, index: int, view: View) -> NDArray[np.intp]:
        """(n, 2): the keypoints of a photo and of a view that match. They are kept, as several stages ask for them."""
        if (index, view) not in self._matches:
            self._matches[index, view] = match(self.keypoints[index], view.keypoints)
        return self._matches[index, view]

    def within(self, pixels: int) -> list[Photo]:
        """The photos at about that size. They are kept, as every hypothesis asks for the same few sizes."""
        if pixels not in self._resized:
            self._resized[pixels] = [resized(photo, pixels) for photo in self.photos]
        return self._resized[pixels]

    def through(self, shots: Sequence[Shot], pixels: int) -> MetaImage:
        """The same photos with the cameras of these shots. The patches stay, as a lens changes by less than one."""
        by_name = {shot.name: shot for shot in shots}
        photos = load_photos([by_name[photo.name] for photo in self.photos], pixels)
        return MetaImage([turned(*pair) for pair in zip(photos, self.turns, strict=True)], self.patches, self.turns)

    def placed(self, world_from_source: Similarity) -> list[Camera]:
        return [camera.transformed(world_from_source) for camera in self.cameras]


def describe(reference: Reference, photos: Sequence[Photo]) -> MetaImage:
    up = _up(reference, photos)
    turns = [turns_towards(photo.camera, up) for photo in photos]
    photos = upright(photos, up)
    grids = (
        patches_of(photo, reference.dino, reference.options.patches) for photo in track(photos, "Describing photos")
    )
    return MetaImage(photos, [reference.reduced(grid) for grid in grids], turns)


def _up(reference: Reference, photos: Sequence[Photo]) -> Vectors:
    """Where the tops of three photos point when each is turned to look most like the reference's views."""
    known = F.normalize(torch.cat([view.patches[::2, ::2].flatten(0, 1) for view in reference.views]), dim=1)
    votes = np.zeros(3)
    for photo in evenly_spaced(photos, 3):
        grids = (patches_of(turned(photo, turns), reference.dino, reference.options.patches // 4) for turns in range(4))
        rows = (F.normalize(reference.reduced(grid).flatten(0, 1), dim=1) for grid in grids)
        similarities = np.array([float((each @ known.T).amax(dim=1).mean()) for each in rows])
        votes += (similarities.max() - similarities.mean()) * tops(photo.camera)[similarities.argmax()]
    return votes
