"""A splat's own renders, and how much of each Gaussian a set of views shows."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render, shown_weights
from ns_splat.scene.stand_ins import rendered_photos, split

CAMERA = Camera.looking_at([0, 0, -5], [0, 0, 0], [0, -1, 0], 200.0, 320, 240)
PAIR = Gaussians(
    torch.tensor([[-2.0, 0, 0], [2, 0, 0]]),
    torch.full((2, 3), -1.2),
    torch.eye(4)[:2].contiguous(),
    torch.zeros(2),
    torch.full((2, 3, 1), 3.0),
)


@pytest.mark.parametrize("pixels", [5_000, 10**6])
def test_weights_add_up_to_the_alpha_of_the_full_pictures(pixels):
    total = shown_weights(PAIR, [CAMERA, CAMERA], pixels).sum()
    assert total == pytest.approx(2 * float(render(PAIR, CAMERA).alpha.sum()), rel=0.05)


def test_masked_pixels_show_nothing():
    (photo,) = rendered_photos(PAIR, [CAMERA])
    assert (photo.rgb <= photo.alpha[..., None]).all() and photo.alpha.max() > 100
    left = np.indices((240, 320))[1] < 160
    weights = shown_weights(PAIR, [replace(photo, mask=left)])
    assert weights.tolist() == pytest.approx([float(shown_weights(PAIR, [photo])[0]), 0])


@pytest.mark.parametrize(("count", "held_out"), [(0, []), (1, []), (2, [1]), (8, [7]), (17, [7, 15])])
def test_the_first_view_is_always_trained_on(count, held_out):
    assert split(range(count)) == ([n for n in range(count) if n not in held_out], held_out)
