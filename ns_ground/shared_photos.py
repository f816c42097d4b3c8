"""Photos that several collections hold, as the pieces of one COLMAP run do."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import xxhash

from ns_ground.correspondences import Correspondences, lengths
from ns_ground.features.renderer import cell_centres
from ns_ground.initialisation.solvers import align_cameras
from ns_ground.options import JointOptions
from ns_splat.files.captures import Capture, Shot
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced

Pairs = list[tuple[Shot, Shot]]


def shared_shots(first: Capture, second: Capture) -> Pairs:
    """The photos of the two that have the same bytes, whatever their names."""
    sizes = [{shot: shot.path.stat().st_size for shot in capture.shots} for capture in (first, second)]
    common = set(sizes[0].values()) & set(sizes[1].values())
    ours, theirs = ([shot for shot, size in each.items() if size in common] for each in sizes)
    by_digest = {digest(shot): shot for shot in reversed(theirs)}
    return [(shot, twin) for shot in ours if (twin := by_digest.get(digest(shot)))]


@lru_cache(maxsize=1 << 15)
def digest(shot: Shot) -> str:
    """A hash of the photo's file."""
    return xxhash.xxh3_128_hexdigest(shot.path.read_bytes())


def shared_rays(pairs: Pairs, distance: float, options: JointOptions) -> Correspondences:
    """Rays of the first shots, and points along the same rays of the second, about `distance` away in their frame."""
    parts = []
    for index, (ours, theirs) in enumerate(evenly_spaced(pairs, 32)):
        # The lenses may have been estimated differently. Only the poses are compared.
        pixels = cell_centres(ours.camera, 4, 4)
        along = ours.camera.rays(pixels) * distance * np.resize([0.5, 1, 2], len(pixels))[:, None]
        points = theirs.camera.camera_from_world.inverse().apply(along)
        parts.append(Correspondences.of(index, ours.camera, pixels, points, options.shared_tolerance * ours.camera.fx))
    return Correspondences.joined(parts)


def second_from_first(pairs: Pairs, distance: float, options: JointOptions) -> Similarity | None:
    """The transform, if the shared photos fix it and most agree on it. The second's cameras look `distance` far."""
    start = align_cameras([ours.camera for ours, _ in pairs], [theirs.camera.camera_from_world for _, theirs in pairs])
    if start is None:
        return None
    rays = shared_rays(pairs, distance, options)
    found = rays.fit(start, [factor * options.shared_gate for factor in (4, 2, 1)])
    agreeing = rays.errors(found) < options.shared_gate
    if agreeing.mean() < 0.75:
        return None
    centres = found.apply(rays.origins[agreeing])
    return found if lengths(centres - centres.mean(axis=0)).max() > options.min_baseline * distance else None
