"""Each photo's own pose and lens. One similarity cannot mend the errors within a collection, and this does."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from ns_ground.correspondences import Correspondences
from ns_ground.features.patches import resized
from ns_ground.optimisation.bundle_adjustment import bundle_adjust
from ns_ground.optimisation.corners import find_corners
from ns_ground.options import Options
from ns_ground.reference import Reference
from ns_splat.files.captures import Shot, load_photos
from ns_splat.files.captures.tracks import Tracks
from ns_splat.scene.photo import Points
from ns_splat.scene.similarity import Similarity


def adjust(
    reference: Reference,
    shots: Sequence[Shot],
    tracks: Tracks,
    known: Tracks,
    passes: Sequence[int],
    options: Options,
    fixed: Collection[str] = (),
    calibrated: Collection[str] = (),
) -> tuple[list[Shot], Tracks]:
    """In each pass, bundle-adjusts to the `known` points and to the corners of a new render, in the world's frame."""
    shots = list(shots)
    for pixels in passes:
        # The smallest pictures only bring a photo within reach. One with keypoints is there already.
        reached = known.observations if pixels < options.corners.coarse[-1] else ()
        if searched := [shot for shot in shots if shot.name not in fixed and shot.name not in reached]:
            photos = [resized(photo, pixels) for photo in load_photos(searched, pixels)]
            found, counts = find_corners(reference, photos, Similarity(), options.corners)
            if len(shots) > 1:  # A photo of what the reference lacks must follow the others, and not chance matches.
                found = found[_consistent(found, counts, options)[found.photos]]
            control = Tracks.joined([known, observed(searched, found)])
            shots, tracks = bundle_adjust(shots, tracks, control, pixels, options.adjustment, fixed, calibrated)
    return shots, tracks


def _consistent(found: Correspondences, counts: NDArray[np.intp], options: Options) -> NDArray[np.bool_]:
    """For each photo, whether some pose puts more of its `counts` corners in place than chance does."""
    limits = options.verification
    shares = np.zeros(len(counts))
    for index in np.unique(found.photos):
        own = found[found.photos == index]
        in_place = own.errors(own.fit(Similarity(), options.corners.gates)) < limits.tolerance
        shares[index] = in_place.sum() / max(counts[index], limits.min_corners)
    return shares >= limits.min_share_with_keypoints


def observed(shots: Sequence[Shot], found: Correspondences) -> Tracks:
    """The correspondences' points, each with the pixel of the stored photo that its ray passes through."""
    observations = {}
    for index in np.unique(found.photos).tolist():
        shot = shots[index]
        rows = np.flatnonzero(found.photos == index)
        rays = found.rays[rows] @ shot.camera.camera_from_world.rotation.T
        observations[shot.name] = shot.lens.project(rays[:, :2] / rays[:, 2:]), rows.tolist()
    return Tracks(Points(found.points, np.zeros((len(found), 3), np.uint8)), observations)


def bends(found: Correspondences, world_from_source: Similarity, options: Options) -> bool:
    """Whether clearly more of the corners fit if each photo moves on its own than if all move as one."""
    each = [found[found.photos == index] for index in np.unique(found.photos)]
    alone = sum(own.support(own.fit(world_from_source, options.corners.gates)) for own in each)
    return alone > (1 + options.adjustment.min_gain) * found.support(world_from_source)
