"""The bundle adjustment of all placed collections as one model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ns_ground.collection import Collection
from ns_ground.correspondences import lengths
from ns_ground.initialisation.solvers import similarity_between
from ns_ground.optimisation.adjustment import adjust, observed
from ns_ground.optimisation.bundle_adjustment import TINY, bundle_adjust
from ns_ground.optimisation.joint import Link
from ns_ground.options import Options
from ns_ground.reference import Reference
from ns_ground.shots import joined_names, joined_shots, moved
from ns_splat.files.captures import Shot
from ns_splat.files.captures.tracks import NO_TRACKS, Tracks
from ns_splat.scene.similarity import Similarity


@dataclass(frozen=True, eq=False)
class Part:
    """A placed collection."""

    collection: Collection
    world_from_source: Similarity
    compared: Sequence[Shot]
    """The photos that were compared with the reference, with the cameras that they were verified with."""
    keypoints: Tracks
    """Triangulated points of the reference that they show."""
    rigid: bool
    """Whether its own cameras fit as they are. It then holds the others, and does not change."""
    calibrated: Sequence[str] = ()
    """The photos that keep their lenses."""


def adjust_joined(
    reference: Reference, parts: Sequence[Part], links: Sequence[Link], options: Options
) -> list[tuple[Collection, Similarity]]:
    """Each collection with its adjusted cameras and points, in its own frame, and its `world_from_source`.

    The reference's corners hold every photo that shows any. Tracks, `links` and shared photos carry the others.
    """
    order = sorted(parts, key=lambda part: not part.rigid)  # A shared photo has the camera of the first that holds it.
    names = dict(zip(order, joined_names([part.collection for part in order]), strict=True))
    shots = joined_shots([moved(_carried(part), part.world_from_source) for part in order], list(names.values()))
    fixed = {name for part in parts if part.rigid for name in names[part].values()}
    calibrated = {names[part][name] for part in parts for name in part.calibrated}
    loose = [part for part in parts if not part.rigid]
    own = [part.collection.tracks.transformed(part.world_from_source).renamed(names[part]) for part in loose]
    tracks = Tracks.joined([*own, *(_triangulated(link, parts, names) for link in links)])
    keypoints = Tracks.joined([part.keypoints.renamed(names[part]) for part in loose])

    _, tracks = bundle_adjust(shots, tracks, NO_TRACKS, TINY, options.adjustment, {shot.name for shot in shots})
    passes = options.corners.coarse[:1] + options.corners.fine
    shots, tracks = adjust(reference, shots, tracks, keypoints, passes, options, fixed, calibrated)

    by_name = {shot.name: shot for shot in shots}
    positions = np.split(tracks.points.positions, np.cumsum([len(each) for each in own]))
    adjusted = {}
    for part, points in zip(loose, positions, strict=False):
        capture = part.collection.capture
        twins = [by_name[names[part][shot.name]] for shot in capture.shots]
        placed = [
            replace(shot, camera=twin.camera, lens=twin.lens) for shot, twin in zip(capture.shots, twins, strict=True)
        ]
        at = similarity_between(capture.shots, placed, part.world_from_source.scale)
        tracks = part.collection.tracks.at(at.inverse().apply(points))
        capture = replace(capture, shots=tuple(moved(placed, at.inverse())), points=tracks.points)
        adjusted[part] = replace(part.collection, capture=capture, adjusted_tracks=tracks), at
    return [adjusted.get(part, (part.collection, part.world_from_source)) for part in parts]


def _carried(part: Part) -> list[Shot]:
    """All its shots. Each has moved as the nearest compared one has, and takes any adjusted lens that it shares."""
    shots = part.collection.capture.shots
    if part.rigid:
        return list(shots)
    by_name = {shot.name: shot for shot in shots}
    before = [by_name[shot.name] for shot in part.compared]
    lenses = {old.lens: new.lens for old, new in zip(before, part.compared, strict=True)}
    centres = np.array([shot.camera.centre for shot in before])
    own = {shot.name: index for index, shot in enumerate(before)}
    carried = []
    for shot in shots:
        nearest = own.get(shot.name, int(lengths(centres - shot.camera.centre).argmin()))
        change = before[nearest].camera.camera_from_world.inverse() @ part.compared[nearest].camera.camera_from_world
        lens = lenses.get(shot.lens, shot.lens)
        carried.append(replace(shot, lens=lens, camera=lens.pinhole(shot.camera.camera_from_world @ change)))
    return carried


def _triangulated(link: Link, parts: Sequence[Part], names: dict[Part, dict[str, str]]) -> Tracks:
    """The link's matches, as tracks of two photos."""
    assert link.crossing is not None
    first = parts[link.first]
    second = parts[link.second]
    points = link.points(first.world_from_source, second.world_from_source)
    ours = observed(first.compared, replace(link.rays, points=points)).renamed(names[first])
    theirs = observed(second.compared, link.crossing).renamed(names[second])
    return ours.also_seen(theirs)
