"""Keypoints of the photos, and their matches in the chosen pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ns_splat.files.captures import pictures
from ns_splat.progress import track
from ns_splat.scene.blocks import in_threads
from ns_splat.sfm.georeference import local_positions
from ns_splat.sfm.options import SfmOptions
from ns_splat.sfm.pairs import Pair, choose_pairs
from ns_splat.sfm.photos import PlainPhoto
from ns_splat.sfm.vocabulary import Indexed, learn_words, match_by_words
from ns_splat.vision.keypoints import Keypoints, keypoints


@dataclass(frozen=True, eq=False)
class Matches:
    """Matches by descriptor alone. No geometry has verified them yet."""

    photos: Sequence[PlainPhoto]
    pixels: list[NDArray[np.float64]]
    """Each photo's keypoints (n, 2), the largest first."""
    pairs: dict[Pair, NDArray[np.uint32]]
    """For the indices of two photos, the indices (n, 2) of their matching keypoints."""

    def among(self, indices: Sequence[int], count: int) -> Matches:
        """With only the pairs of these photos, and only the matches between their `count` largest keypoints."""
        within = (pair for pair in self.pairs if set(pair) <= set(indices))
        return replace(self, pairs={pair: self.pairs[pair][self.pairs[pair].max(axis=1) < count] for pair in within})


def match_photos(capture: Path, photos: Sequence[PlainPhoto], options: SfmOptions) -> Matches:
    with pictures.without_size_warnings():
        detected = in_threads(lambda photo: _detect(capture, photo, options), photos)
        features = list(track(detected, "Finding keypoints", len(photos)))
    words = learn_words([each.descriptors for each in features], options.seed)
    indexed = list(in_threads(lambda each: Indexed.of(each.descriptors, words), features))
    pairs = choose_pairs(np.stack([each.embedding for each in indexed]), local_positions(photos)[0], options)
    matched = (match_by_words(indexed[first], indexed[second]) for first, second in track(pairs, "Matching photos"))
    found = dict(zip(pairs, matched, strict=True))
    return Matches(photos, [each.pixels for each in features], found)


def _detect(capture: Path, photo: PlainPhoto, options: SfmOptions) -> Keypoints:
    """A large photo is tried at half the size first, which loses only SIFT's finest octave."""
    if max(photo.width, photo.height) >= options.max_side:
        found = _largest_keypoints(capture, photo, options.max_side // 2, options.keypoints)
        if len(found.pixels) >= options.enough_keypoints:
            return found
    return _largest_keypoints(capture, photo, options.max_side, options.keypoints)


def _largest_keypoints(capture: Path, photo: PlainPhoto, max_side: int, count: int) -> Keypoints:
    """SIFT outside what is masked or transparent, in the pixels of the whole photo.

    Of too many keypoints, the large ones are kept. The strongest would all lie on twigs and gravel, and match least.
    """
    size = np.array([photo.width, photo.height])
    small = np.ceil(size * min(1.0, max_side / size.max())).astype(int)
    colours = pictures.read_colours(capture / "images" / photo.name, *small.tolist())
    usable = colours[..., 3] > 127 if colours.shape[2] == 4 else np.ones(colours.shape[:2], bool)
    if (mask := capture / "masks" / f"{photo.name}.png").exists():
        usable &= pictures.read_mask(mask, *small.tolist()) == 255
    found = keypoints(np.ascontiguousarray(colours[..., :3]), 0, usable)
    kept = np.argsort(-found.sizes, kind="stable")[:count]
    found = Keypoints(*(column[kept] for column in vars(found).values()))
    return replace(found, pixels=found.pixels * size / small, descriptors=found.descriptors.astype(np.float16))
