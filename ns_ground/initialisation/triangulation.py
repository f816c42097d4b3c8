"""A photo's keypoints in the world, triangulated from the reference's views. They owe nothing to the splat's depths."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ns_ground.correspondences import Correspondences, crossings, lengths, unit
from ns_ground.features.meta_image import MetaImage
from ns_ground.options import InitialisationOptions
from ns_ground.reference import View


def triangulated(meta: MetaImage, index: int, views: Sequence[View], options: InitialisationOptions) -> Correspondences:
    """The photo's keypoints that two of the views show, each from the two that stand furthest apart as seen from it."""
    keypoints = meta.keypoints[index]
    rays = np.full((len(views), len(keypoints.pixels), 3), np.nan)
    for own, view in zip(rays, views, strict=True):
        pairs = meta.matches(index, view)
        camera = view.photo.camera
        own[pairs[:, 0]] = unit(camera.rays(view.keypoints.pixels[pairs[:, 1]])) @ camera.camera_from_world.rotation
    points = np.full((len(keypoints.pixels), 3), np.nan)
    widest = np.full(len(points), np.radians(options.min_parallax))
    for first, second in itertools.combinations(range(len(views)), 2):
        ours = views[first].photo.camera
        theirs = views[second].photo.camera
        found = crossings(ours.centre, rays[first], theirs.centre, rays[second])
        misses = theirs.fx * lengths(unit(found - theirs.centre) - rays[second])
        parallax = lengths(rays[first] - rays[second])
        better = (misses < options.exact_tolerance) & (parallax > widest)
        points[better] = found[better]
        widest[better] = parallax[better]
    return Correspondences.of(index, meta.cameras[index], keypoints.pixels, points, options.exact_tolerance)
