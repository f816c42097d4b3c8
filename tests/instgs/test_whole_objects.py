"""Fine-tuning keeps an object in its instance, and its colour off the background."""

from dataclasses import replace

import numpy as np
import torch

from ns_instgs.course import FINE_TUNE, InstancingCourse
from ns_instgs.templates.options import FineTuneOptions
from ns_instgs.templates.stains import harmonics_without_stains
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene, Template
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import render, render_values
from ns_splat.scene.similarity import Similarity
from ns_splat.training.targets import Targets
from tests.instgs import toys


def test_instances_alone_cover_their_copies():
    before, train, held_out = toys.trained()
    repeat = toys.known_repeat(before)
    tuning = FineTuneOptions(background_share=0.7, review=np.inf, trial=np.inf)
    course = InstancingCourse(before, Targets(train, torch.device("cpu"), 0), [FINE_TUNE], 300, len(before), tuning)
    course.share([repeat])
    course.run()
    alone = replace(course.scene, background=before[:0])
    marks = torch.zeros(len(before)).index_fill_(0, torch.cat([copy.rows for copy in repeat.copies]), 1)
    alphas = [render(alone, photo.camera).alpha[render_values(before, photo.camera, marks) > 0.9] for photo in held_out]
    assert torch.cat(alphas).quantile(0.05) > 0.9


def square(half, colour):
    """An opaque one in the plane z = 0, with Gaussians 0.1 apart."""
    x, y = np.mgrid[-half : half + 0.01 : 0.1, -half : half + 0.01 : 0.1].reshape(2, -1)
    ones = np.ones((len(x), 1))
    arrays = np.column_stack([x, y, 0 * x]), ones * [-2.7, -2.7, -6], ones * [1, 0, 0, 0], 5 + 0 * x
    return Gaussians(*(array.astype("f4") for array in (*arrays, (ones * colour)[..., None])))


def test_the_floor_under_an_instance_gets_the_colour_around_it():
    floor, lid = square(1.5, [0.2, 0.2, 0.2]), square(0.6, [1.5, -1, -1])
    under = np.abs(floor.means).max(axis=1) < 0.35
    floor.sh[under] = lid.sh[0]
    floor.sh[0] = 1.0
    lifted = Similarity(translation=np.array([0, 0, 0.2]))
    scene = InstancedScene(floor, (Template.of(lid, [lifted]),), full_detail=True).to("cpu")
    camera = Camera.looking_at([0, 0, 5], [0, 0, 0], [0, 1, 0], 150.0, 128, 128)
    sh = harmonics_without_stains(scene, [Photo("above", camera, np.zeros((128, 128, 3), np.uint8))])
    assert np.allclose(sh[1:], 0.2, atol=1e-4) and (sh[0] == 1).all()
