"""Whether a collection's photos are mirror images. A symmetric facade fits those at a wrong place."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ns_ground.features.meta_image import MetaImage
from ns_ground.initialisation.matching import by_sift, retrieve
from ns_ground.initialisation.solvers import register
from ns_ground.initialisation.starts import groups_of
from ns_ground.optimisation.corners import refine
from ns_ground.options import Options
from ns_ground.reference import Reference
from ns_ground.verification.evidence import corners_in_place
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity


def fits_better_mirrored(reference: Reference, meta: MetaImage, index: int, options: Options) -> bool:
    """Whether the mirror image of this photo has more of the reference's corners in place than the photo.

    The number of keypoints cannot tell. On a symmetric facade, the wrong place may simply show more of them.
    """
    # DINOv2's patches hardly change in a mirror, so the same views serve both.
    views = retrieve(reference, meta.patches[index], options.initialisation.retrieved)

    def share(photos: MetaImage, which: int) -> float:
        """Of the corners, where the photo's keypoints put it. Zero if they put it nowhere."""
        photo = photos.photos[which]
        groups = groups_of(photos, which, views, by_sift, options)
        found = filter(None, (register(photo.camera, group, options, any_zoom=True) for group in groups))
        best = max(found, key=lambda each: len(each.inliers), default=None)
        if best is None or len(best.inliers) <= options.initialisation.exact_inliers:
            return 0.0
        camera = replace(photo.camera.zoomed(best.zoom), camera_from_world=best.camera_from_world)
        placed = MetaImage([replace(photo, camera=camera)], [], [])
        at = refine(reference, placed, Similarity(), options.corners.coarse, options.corners)
        return float(corners_in_place(reference, placed, at, options)[2][0])

    mirrored = share(MetaImage([_mirrored(meta.photos[index])], [], []), 0)
    return mirrored > 0 and mirrored > share(meta, index)


def _mirrored(photo: Photo) -> Photo:
    camera = replace(photo.camera, cx=photo.camera.width - photo.camera.cx)
    mask = None if photo.mask is None else np.fliplr(photo.mask).copy()
    return Photo(photo.name, camera, np.fliplr(photo.rgb).copy(), mask=mask)
