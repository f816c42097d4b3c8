"""Fine-tuning keeps an object in its instance, and its colour off the background."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ns_instgs.course import FINE_TUNE, InstancingCourse
from ns_instgs.finding import Copy, Repeat
from ns_instgs.templates.options import FineTuneOptions
from ns_instgs.templates.stains import harmonics_without_stains
from ns_splat.scene.blocks import together
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene, Template
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render, render_values
from ns_splat.scene.similarity import Similarity
from ns_splat.training.targets import Targets


def square(half, colour):
    """An opaque one in the plane z = 0, with Gaussians 0.1 apart."""
    x, y = np.mgrid[-half : half + 0.01 : 0.1, -half : half + 0.01 : 0.1].reshape(2, -1)
    ones = np.ones((len(x), 1))
    arrays = np.column_stack([x, y, 0 * x]), ones * [-2.7, -2.7, -6], ones * [1, 0, 0, 0], 5 + 0 * x
    return Gaussians(*(array.astype("f4") for array in (*arrays, (ones * colour)[..., None])))


@pytest.mark.parametrize("tinted", [True, False])
def test_a_faint_instance_before_a_floor_of_its_colour_becomes_opaque_by_the_tint(tinted, monkeypatch):
    if not tinted:
        monkeypatch.setattr("ns_instgs.templates.outlines._STRONGEST", 0)
    floor, lid = (square(half, [0.2, 0.2, 0.2]).to("cpu") for half in (1.5, 0.4))
    poses = [Similarity(translation=np.array([x, 0, 0.2])) for x in (-0.6, 0.6)]
    before = together(floor, together(*map(lid.transformed, poses)))
    rows = torch.arange(len(floor), len(before)).chunk(2)
    cameras = [Camera.looking_at([x, 0, 4], [0, 0, 0], [0, 1, 0], 110.0, 64, 48) for x in (-0.5, 0, 0.5)]
    photos = [Photo(str(index), each, as_bytes(render(before, each).image)) for index, each in enumerate(cameras)]
    tuning = FineTuneOptions(background_share=1, review=np.inf, trial=np.inf)
    course = InstancingCourse(before, Targets(photos, torch.device("cpu"), 0), [FINE_TUNE], 200, len(before), tuning)
    course.share([Repeat(list(map(Copy, rows, poses)), "lid")])
    course._fit.shared[0].tensors["logit_opacities"].fill_(-2)
    course.run()
    marks = (torch.arange(len(before)) >= len(floor)).float()
    inside = render_values(before, cameras[1], marks) > 0.9
    alpha = render(replace(course.scene, background=before[:0]), cameras[1]).alpha[inside].mean()
    assert (alpha > 0.85) == tinted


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
