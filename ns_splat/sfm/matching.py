"""Keypoints of the photos, and their matches in the chosen pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.captures import pictures
from ns_splat.files.captures.matching import match
from ns_splat.progress import track
from ns_splat.scene.blocks import in_threads
from ns_splat.sfm.georeference import local_positions
from ns_splat.sfm.options import SfmOptions
from ns_splat.sfm.pairs import Pair, choose_pairs
from ns_splat.sfm.photos import PlainPhoto
from ns_splat.vision.keypoints import Keypoints, keypoints


@dataclass(frozen=True, eq=False)
class Matches:
    """Matches by descriptor alone. No geometry has verified them yet."""

    photos: Sequence[PlainPhoto]
    pixels: list[NDArray[np.float64]]
    """Each photo's keypoints (n, 2)."""
    pairs: dict[Pair, NDArray[np.uint32]]
    """For the indices of two photos, the indices (n, 2) of their matching keypoints."""

    def among(self, indices: Sequence[int]) -> Matches:
        """The same photos, with only the pairs that lie within these."""
        return replace(self, pairs={pair: rows for pair, rows in self.pairs.items() if set(pair) <= set(indices)})


def match_photos(capture: Path, photos: Sequence[PlainPhoto], options: SfmOptions) -> Matches:
    with pictures.without_size_warnings():
        detected = in_threads(lambda photo: _detect(capture, photo, options), photos)
        features = list(track(detected, "Finding keypoints", len(photos)))
    pairs = choose_pairs([each.descriptors for each in features], local_positions(photos)[0], options)
    found = {}
    for pair in track(pairs, "Matching photos"):
        first, second = (replace(features[at], descriptors=features[at].descriptors.astype(np.float32)) for at in pair)
        found[pair] = match(first, second).astype(np.uint32)
    return Matches(photos, [each.pixels for each in features], found)


def _detect(capture: Path, photo: PlainPhoto, options: SfmOptions) -> Keypoints:
    """SIFT outside what is masked or transparent, in the pixels of the whole photo.

    Of too many keypoints, the large ones are kept. The strongest would all lie on twigs and gravel, and match least.
    """
    size = np.array([photo.width, photo.height])
    small = np.ceil(size * min(1.0, options.max_side / size.max())).astype(int)
    colours = pictures.read_colours(capture / "images" / photo.name, *small.tolist())
    usable = colours[..., 3] > 127 if colours.shape[2] == 4 else np.ones(colours.shape[:2], bool)
    if (mask := capture / "masks" / f"{photo.name}.png").exists():
        usable &= pictures.read_mask(mask, *small.tolist()) == 255
    found = keypoints(np.ascontiguousarray(colours[..., :3]), 0, usable)
    kept = np.argsort(-found.sizes, kind="stable")[: options.keypoints]
    found = Keypoints(*(column[kept] for column in vars(found).values()))
    return replace(found, pixels=found.pixels * size / small, descriptors=found.descriptors.astype(np.float16))
