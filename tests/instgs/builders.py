"""Random instanced scenes."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from ns_splat.scene.camera import Camera
from ns_splat.scene.instanced import InstancedScene, Template
from ns_splat.scene.rendering import render
from ns_splat.scene.similarity import Similarity
from tests.files.splat_builders import random_splat


def random_scene(seed=0, origin=(0.0, 0.0, 0.0), background=60):
    """Two templates of different SH degrees, with three and two instances, which are turned and scaled."""
    random, origin, templates = np.random.default_rng(seed), np.array(origin), []
    for count, degree, copies in [(70, 3, 3), (41, 1, 2)]:
        splat = random_splat(count, degree, seed + count)
        splat.log_scales[...] = 0.3 * splat.log_scales
        placements = [
            Similarity(Rotation.random(random_state=random).as_matrix(), origin + random.uniform(-2, 2, 3), scale)
            for scale in random.uniform(0.2, 0.4, copies)
        ]
        templates.append(
            Template.of(splat, placements, 0.3 * random.normal(size=(copies, 7, count)), f"toy [b]{count}")
        )
    return InstancedScene(replace(random_splat(background + 1, 2, seed)[:background], origin=origin), tuple(templates))


def picture(splat, origin=(0.0, 0.0, 0.0)):
    camera = Camera.looking_at(np.add(origin, [6, 3, 2]), origin, [0, 0, 1], 70.0, 64, 48)
    return render(splat.to("cpu"), camera).image.numpy()
