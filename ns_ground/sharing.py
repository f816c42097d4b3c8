"""Photos that several collections hold, as the pieces of one COLMAP run do."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import xxhash

from ns_ground.drawing import cell_centres
from ns_ground.sightings import Sightings, lengths
from ns_ground.solvers import aligned
from ns_splat.files.captures import Capture, Shot
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced, viewing_distance

Pairs = list[tuple[Shot, Shot]]

_TOLERANCE = 0.002  # radians
_MOST = 32
_AGREEING = 10  # tolerances
_BASELINE = 0.03  # Of the viewing distance: photos that stand closer together do not tell the scale.


def shared_shots(first: Capture, second: Capture) -> Pairs:
    """Those with the same bytes, whatever their names."""
    sizes = [{shot: shot.path.stat().st_size for shot in capture.shots} for capture in (first, second)]
    common = set(sizes[0].values()) & set(sizes[1].values())
    ours, theirs = ([shot for shot, size in each.items() if size in common] for each in sizes)
    by_digest = {_digest(shot): shot for shot in reversed(theirs)}
    return [(shot, twin) for shot in ours if (twin := by_digest.get(_digest(shot)))]


@lru_cache(maxsize=1 << 15)
def _digest(shot: Shot) -> bytes:
    return xxhash.xxh3_128_digest(shot.path.read_bytes())


def reach(capture: Capture) -> float:
    """How far its cameras look, in its own units."""
    points = np.empty((0, 3)) if capture.points is None else capture.points.positions
    return viewing_distance(points, [shot.camera for shot in capture.shots])


def ties(pairs: Pairs, distance: float) -> Sightings:
    """Rays of the first shots, and points along the same rays of the second, about `distance` away in their frame."""
    parts = []
    for index, (ours, theirs) in enumerate(evenly_spaced(pairs, _MOST)):
        # The lenses may have been estimated differently. Only the poses are compared.
        pixels = cell_centres(ours.camera, 4, 4)
        along = ours.camera.rays(pixels) * distance * np.resize([0.5, 1, 2], len(pixels))[:, None]
        points = theirs.camera.camera_from_world.inverse().apply(along)
        parts.append(Sightings.of(index, ours.camera, pixels, points, _TOLERANCE * ours.camera.fx))
    return Sightings.joined(parts)


def second_from_first(pairs: Pairs, distance: float) -> Similarity | None:
    """If the shared photos fix it, and agree on it. `distance` is the second's `reach`."""
    start = aligned([ours.camera for ours, _ in pairs], [theirs.camera.camera_from_world for _, theirs in pairs])
    if start is None:
        return None
    tied = ties(pairs, distance)
    found = tied.fit(start, [4 * _AGREEING, 2 * _AGREEING, _AGREEING])
    agreeing = tied.misses(found) < _AGREEING
    if agreeing.mean() < 0.75:
        return None
    eyes = found.apply(tied.origins[agreeing])
    return found if lengths(eyes - eyes.mean(axis=0)).max() > _BASELINE * distance else None
