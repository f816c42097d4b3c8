"""The search from end to end: masks, their gradients, tracked objects, and groups of registered copies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ns_instgs.finding.grouping import Grouping
from ns_instgs.finding.images import shrunk
from ns_instgs.finding.mask_files import mask_files, read_masks
from ns_instgs.finding.masks import Masked, automatic_masks, prompted_masks, without_masks
from ns_instgs.finding.options import Thresholds
from ns_instgs.finding.repeats import Copy, Repeat
from ns_instgs.finding.scene import SearchScene
from ns_instgs.finding.segmentation import MaskWeights, lift_masks
from ns_instgs.finding.tracking import track_objects
from ns_splat.errors import InputError
from ns_splat.files.cache import Arrays, cached
from ns_splat.files.captures.lens import Lens
from ns_splat.progress import track
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.subsample import subsampled
from ns_splat.scene.view_selection import best_views
from ns_splat.vision.features import DINO, Dino
from ns_splat.vision.grounding import GROUNDING_DINO, Detector, phrases_of
from ns_splat.vision.loading import fingerprint
from ns_splat.vision.sam import SAM, Sam
from ns_splat.vision.segments import DOUBTFUL
from shared_cuda import morton_order, nearest


@dataclass(frozen=True)
class Search:
    prompt: str | None = None
    """What to look for, such as "chair. bottle". Without it or masks, whatever repeats is found."""
    masks: Path | None = None
    """A folder with the objects' masks in some or all of the photos."""
    sam: str = SAM
    feature_model: str = DINO
    detector: str = GROUNDING_DINO
    thresholds: Thresholds = field(default_factory=Thresholds)


@torch.no_grad()
def find_repeats(
    gaussians: Gaussians[Tensor], photos: Sequence[Photo], search: Search, lenses: Mapping[str, Lens] | None = None
) -> list[Repeat]:
    """Every object that the Gaussians hold two or more copies of. Those with the most Gaussians come first.

    `lenses`, by photo's name, undistort `search.masks` as the photos were. Without them, masks are taken as they are.
    """
    world_from_local = Similarity(translation=gaussians.origin)
    whole = replace(gaussians, origin=np.zeros(3))
    sample = subsampled(whole)
    files = check_search(search, [photo.name for photo in photos])
    photos = [photo for photo in photos if not files or photo.name in files]
    photos = [replace(photo, camera=photo.camera.transformed(world_from_local.inverse())) for photo in photos]
    photos = _select_views(sample, photos, search.thresholds)
    if not photos:
        return []
    weights = _mask_weights(sample, photos, search, files, lenses or {})
    inputs = (sample, photos, weights, search.thresholds)
    found = cached("instgs-copies", inputs[:3], lambda: _find_copies(*inputs), search.thresholds)
    if not len(found["repeats"]):
        return []
    owners = torch.from_numpy(found["owners"]).to(whole.means.device)
    if sample is not whole:
        owners = owners[nearest(sample.means, whole.means, 1)[1][:, 0]]
    return _as_repeats(found, owners, world_from_local, search.prompt)


def check_search(search: Search, names: Sequence[str]) -> dict[str, list[Path]]:
    """Refuses what cannot be searched for in the photos of these names. Returns each photo's files in `masks`."""
    if search.masks is not None and search.prompt is not None:
        raise InputError("--masks and --prompt both say what to look for; give one of them")
    if search.prompt is not None:
        Detector(torch.device("cpu"), search.detector).check(phrases_of(search.prompt))
    return {} if search.masks is None else mask_files(search.masks, names)


def _select_views(gaussians: Gaussians[Tensor], photos: list[Photo], thresholds: Thresholds) -> list[Photo]:
    """The photos that together show the most Gaussians, at the models' size."""
    if not len(gaussians) or not photos:
        return []
    count = _for_device(max(thresholds.masks.photos, thresholds.masks.all_photos), gaussians)
    chosen = best_views(gaussians, [photo.camera for photo in photos], count)
    return [shrunk(photos[index], thresholds.masks.max_pixels) for index in chosen]


def _for_device(count: int, gaussians: Gaussians[Tensor]) -> int:
    return 2 * count if gaussians.means.is_cuda else count


def _mask_weights(
    gaussians: Gaussians[Tensor],
    photos: list[Photo],
    search: Search,
    files: Mapping[str, list[Path]],
    lenses: Mapping[str, Lens],
) -> Arrays:
    """The arrays of `MaskWeights`, for the user's masks, a prompt's, or SAM's own."""
    device = gaussians.means.device
    options = search.thresholds.masks
    segmented = photos if files else photos[: _for_device(options.photos, gaussians)]
    views: Iterator[Masked]
    source: object
    if files:
        views = (read_masks(photo, files[photo.name], lenses.get(photo.name), device) for photo in photos)
        source = [([fingerprint(str(path)) for path in files[photo.name]], lenses.get(photo.name)) for photo in photos]
    elif search.prompt is not None:
        phrases = phrases_of(search.prompt)
        views = prompted_masks(segmented, phrases, Detector(device, search.detector), Sam(device, search.sam))
        source = [fingerprint(search.sam), device.type, phrases, fingerprint(search.detector)]
    else:
        views = automatic_masks(gaussians, segmented, Sam(device, search.sam), _for_device(options.prompts, gaussians))
        source = [fingerprint(search.sam), device.type, DOUBTFUL]
    views = chain(views, (without_masks(photo, device) for photo in photos[len(segmented) :]))
    dino = Dino(device, search.feature_model)
    return cached(
        "instgs-masks",
        [gaussians, photos, source, fingerprint(search.feature_model)],
        lambda: lift_masks(gaussians, track(views, "Finding objects", len(photos)), dino, options),
        options,
    )


def _find_copies(gaussians: Gaussians[Tensor], photos: list[Photo], arrays: Arrays, thresholds: Thresholds) -> Arrays:
    """Each Gaussian's copy, or -1; each copy's repeat and `local_from_template`; and each repeat's label."""
    weights = MaskWeights.from_arrays(arrays, len(gaussians), thresholds.background_weight)
    candidates = track_objects(weights, morton_order(gaussians.means).numpy(force=True), thresholds.tracking)
    groups = Grouping(SearchScene(gaussians, photos, weights, thresholds), candidates).groups()
    owners = np.full(len(gaussians), -1)
    repeats = []
    poses: list[np.ndarray] = []
    for repeat, group in enumerate(groups):
        # The template's frame has the first copy's size and the world's axes.
        middle = Similarity(translation=np.quantile(group.template.points, [0.01, 0.99], axis=0).mean(axis=0))
        for rows, pose in zip(group.rows, group.poses, strict=True):
            owners[rows] = len(poses)
            repeats.append(repeat)
            poses.append((pose @ middle).matrix)
    labels = np.array([group.label for group in groups])
    return {"owners": owners, "repeats": np.array(repeats), "poses": np.array(poses), "labels": labels}


def _as_repeats(found: Arrays, owners: Tensor, world_from_local: Similarity, prompt: str | None) -> list[Repeat]:
    rows = owners.argsort(stable=True).split((owners + 1).bincount(minlength=1 + len(found["poses"])).tolist())[1:]
    repeats: dict[int, list[Copy]] = defaultdict(list)
    for repeat, own, pose in zip(found["repeats"], rows, found["poses"], strict=True):
        repeats[repeat].append(Copy(own.clone(), world_from_local @ Similarity.from_matrix(pose)))
    ranked = sorted(repeats, key=lambda repeat: -sum(len(copy.rows) for copy in repeats[repeat]))
    return [
        Repeat(repeats[repeat], f"object {number}" if prompt is None else phrases_of(prompt)[found["labels"][repeat]])
        for number, repeat in enumerate(ranked, start=1)
    ]
