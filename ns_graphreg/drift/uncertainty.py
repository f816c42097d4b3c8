"""How well a camera knows where a point is."""

import numpy as np
from jaxtyping import Float

from ns_graphreg.thresholds import DriftOptions
from ns_splat.scene.camera import Camera
from ns_splat.scene.similarity import Vectors


def whitening_of(camera: Camera, points: Vectors, options: DriftOptions) -> Float[np.ndarray, "n 3 3"]:
    """For each point, the matrix that turns a small move into standard deviations of its pixel and of its depth."""
    local = camera.camera_from_world.apply(points)
    slopes = np.tile(np.eye(3), (len(local), 1, 1))
    slopes[:, :2, 2] = -local[:, :2] / local[:, 2:]
    units = np.array([camera.fx / options.pixel_error, camera.fy / options.pixel_error, 1 / options.depth_error])
    return slopes * units[:, None] / local[:, 2, None, None] @ camera.camera_from_world.rotation
