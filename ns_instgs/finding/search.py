"""The search from end to end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ns_instgs.finding import masking
from ns_instgs.finding.evidence import Evidence, gather
from ns_instgs.finding.given import mask_files, read_masks
from ns_instgs.finding.grouping import Grouping
from ns_instgs.finding.repeats import Copy, Repeat, Search
from ns_instgs.finding.site import Site
from ns_instgs.finding.tracking import candidates
from ns_instgs.finding.views import shrunk
from ns_splat.errors import InputError
from ns_splat.files.cache import Arrays, cached
from ns_splat.files.captures.lens import Lens
from ns_splat.progress import track
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.subsample import subsampled
from ns_splat.scene.view_selection import best_views
from ns_splat.vision.features import Dino
from ns_splat.vision.grounding import Detector, phrases_of
from ns_splat.vision.loading import fingerprint
from ns_splat.vision.sam import Sam
from shared_cuda import nearest

_PHOTOS, _GPU_PHOTOS = 32, 64


@torch.no_grad()
def find_repeats(
    gaussians: Gaussians[Tensor], photos: Sequence[Photo], search: Search, lenses: Mapping[str, Lens] | None = None
) -> list[Repeat]:
    """Every object that the Gaussians hold two or more copies of. Those with the most Gaussians come first.

    `lenses`, by photo's name, undistort `search.masks` as the photos were. Without them, masks are taken as they are.
    """
    world_from_local = Similarity(translation=gaussians.origin)
    whole = replace(gaussians, origin=np.zeros(3))
    gaussians = subsampled(whole)
    photos = [replace(photo, camera=photo.camera.transformed(world_from_local.inverse())) for photo in photos]
    photos, evidence = _look(gaussians, photos, search, lenses or {})
    if evidence is None:
        return []
    found = cached("instgs-copies-1", [gaussians, photos, evidence], lambda: _copies(gaussians, photos, evidence))
    if not len(found["repeats"]):
        return []
    owners = torch.from_numpy(found["owners"]).to(whole.means.device)
    if gaussians is not whole:
        owners = owners[nearest(gaussians.means, whole.means, 1)[1][:, 0]]
    rows = owners.argsort(stable=True).split((owners + 1).bincount(minlength=1 + len(found["poses"])).tolist())[1:]
    repeats: dict[int, list[Copy]] = defaultdict(list)
    for repeat, own, pose in zip(found["repeats"], rows, found["poses"], strict=True):
        repeats[repeat].append(Copy(own.clone(), world_from_local @ Similarity.from_matrix(pose)))
    ranked = sorted(repeats, key=lambda repeat: -sum(len(copy.rows) for copy in repeats[repeat]))
    phrases = [] if search.prompt is None else phrases_of(search.prompt)
    return [
        Repeat(repeats[repeat], phrases[found["labels"][repeat]] if phrases else f"object {number}")
        for number, repeat in enumerate(ranked, start=1)
    ]


def check_search(search: Search, names: Sequence[str]) -> dict[str, list[Path]]:
    """Refuses what cannot be searched for in the photos of these names. Gives the files of `search.masks`."""
    if search.masks is not None and search.prompt is not None:
        raise InputError("--masks and --prompt both say what to look for; give one of them")
    if search.prompt is not None:
        phrases_of(search.prompt)
    return {} if search.masks is None else mask_files(search.masks, names)


def _look(
    gaussians: Gaussians[Tensor], photos: list[Photo], search: Search, lenses: Mapping[str, Lens]
) -> tuple[list[Photo], Arrays | None]:
    """The photos that are looked at, and what their masks say."""
    device = gaussians.means.device
    files = check_search(search, [photo.name for photo in photos])
    photos = [photo for photo in photos if not files or photo.name in files]
    if not len(gaussians) or not photos:
        return [], None
    chosen = best_views(gaussians, [photo.camera for photo in photos], _PHOTOS if device.type == "cpu" else _GPU_PHOTOS)
    photos = [shrunk(photos[index]) for index in chosen]
    if not photos:
        return [], None
    sam, source = Sam(device, search.sam), [fingerprint(search.sam), device.type]
    views: Iterator[masking.Masked]
    if files:
        views = (read_masks(photo, files[photo.name], lenses.get(photo.name), device) for photo in photos)
        source = [([fingerprint(str(path)) for path in files[photo.name]], lenses.get(photo.name)) for photo in photos]
    elif search.prompt is not None:
        phrases = phrases_of(search.prompt)
        views = masking.prompted(photos, phrases, Detector(device, search.detector), sam)
        source += [phrases, fingerprint(search.detector)]
    else:
        views = masking.automatic(gaussians, photos, sam)
    arrays = cached(
        "instgs-evidence-1",
        [gaussians, photos, source, fingerprint(search.feature_model)],
        lambda: gather(gaussians, track(views, "Finding objects", len(photos)), Dino(device, search.feature_model)),
    )
    return photos, arrays


def _copies(gaussians: Gaussians[Tensor], photos: list[Photo], arrays: Arrays) -> Arrays:
    """Each Gaussian's copy, or -1; each copy's repeat and `local_from_template`; and each repeat's label."""
    evidence = Evidence.from_arrays(arrays, len(gaussians))
    groups = Grouping(Site(gaussians, photos, evidence), candidates(evidence)).groups()
    owners, repeats, poses = np.full(len(gaussians), -1), [], list[np.ndarray]()
    for repeat, group in enumerate(groups):
        # The template's frame has the first copy's size and the world's axes.
        middle = Similarity(translation=np.quantile(group.template.points, [0.01, 0.99], axis=0).mean(axis=0))
        for rows, pose in zip(group.rows, group.poses, strict=True):
            owners[rows] = len(poses)
            repeats.append(repeat)
            poses.append((pose @ middle).matrix)
    labels = np.array([group.label for group in groups])
    return {"owners": owners, "repeats": np.array(repeats), "poses": np.array(poses), "labels": labels}
