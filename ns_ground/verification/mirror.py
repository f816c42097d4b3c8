"""Whether a collection's photos are mirror images. A symmetric facade fits those at a wrong place."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ns_ground.features.meta_image import MetaImage
from ns_ground.initialisation.matching import by_sift, retrieve
from ns_ground.initialisation.solvers import register
from ns_ground.initialisation.starts import groups_of
from ns_ground.options import Options
from ns_ground.reference import Reference
from ns_splat.scene.photo import Photo


def fits_better_mirrored(reference: Reference, meta: MetaImage, index: int, options: Options) -> bool:
    """Whether more of the reference's keypoints fit the mirror image of this photo than fit the photo."""
    limits = options.initialisation
    # DINOv2's patches hardly change in a mirror, so the same views serve both.
    views = retrieve(reference, meta.patches[index], limits.retrieved)
    mirror = MetaImage([_mirrored(meta.photos[index])], [], [])

    def inliers(photos: MetaImage, which: int) -> int:
        groups = groups_of(photos, which, views, by_sift, options)
        found = (register(photos.cameras[which], group, options, any_zoom=True) for group in groups)
        return max((len(each.inliers) for each in found if each), default=0)

    return inliers(mirror, 0) > max(limits.exact_inliers, inliers(meta, index))


def _mirrored(photo: Photo) -> Photo:
    camera = replace(photo.camera, cx=photo.camera.width - photo.camera.cx)
    mask = None if photo.mask is None else np.fliplr(photo.mask).copy()
    return Photo(photo.name, camera, np.fliplr(photo.rgb).copy(), mask=mask)
