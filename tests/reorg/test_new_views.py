"""The predictor of new views, on splats whose faults the training photos cannot show."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ns_splat.new_views import new_views, predicted_psnr, squared_errors
from ns_splat.scene.blocks import together
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.training import scoring


def round_gaussians(means, deviation, colours, logit):
    count = len(means)
    wxyz = torch.tensor([1.0, 0, 0, 0]).repeat(count, 1)
    plain = Gaussians(
        means, torch.full((count, 3), deviation).log(), wxyz, torch.full((count,), logit), means[..., None]
    )
    return plain.painted(colours)


def photo_of(gaussians, x):
    camera = Camera.looking_at((x, 0, -4), (0, 0, 0), (0, -1, 0), 120, 64, 48)
    return Photo(f"{x}.png", camera, as_bytes(render(gaussians, camera).image))


@pytest.fixture(scope="module")
def wall():
    """A wall with smooth colours, and three photos of it. Fine detail would shift as the Gaussians' order changes."""
    x, y = torch.cartesian_prod(*[torch.linspace(-2, 2, 80)] * 2).T
    colours = 0.5 + 0.3 * torch.stack([(3 * x).sin(), (3 * y).sin(), (2 * (x + y)).sin()], dim=1)
    gaussians = round_gaussians(torch.stack([x, y, 0 * x], dim=1), 0.05, colours, -0.5)
    return gaussians, [photo_of(gaussians, x) for x in (-1.5, 0, 1.5)]


def test_floaters_between_the_photos_count_although_no_photo_shows_them(wall, device):
    gaussians, photos = wall
    floaters = round_gaussians(torch.tensor([[-0.7, 0, -3.6], [0.7, 0, -3.6]]), 0.03, torch.ones(2, 3), 3.0)
    overfitted = together(gaussians, floaters).to(device)
    dull = replace(gaussians, sh=0.97 * gaussians.sh).to(device)
    assert scoring.psnr(overfitted, photos) > scoring.psnr(dull, photos) + 3
    between = [photo_of(gaussians, 0.75)]
    assert scoring.psnr(dull, between) > scoring.psnr(overfitted, between) + 3
    views = new_views([overfitted, dull], photos, count=16)
    assert predicted_psnr(dull, views) > predicted_psnr(overfitted, views) + 1


def test_errors_lie_where_the_splat_is_wrong(wall):
    gaussians, photos = wall
    stained = gaussians.map(torch.clone)
    stained.sh[gaussians.means.norm(dim=1) < 0.15] = 2
    for view in new_views([gaussians, stained], photos, count=4, subjects=np.zeros((1, 3))):
        assert view.mask[20:28, 28:36].all()
        assert (view.rgb - render(gaussians, view.camera).image)[view.mask].abs().mean() < 0.03
        errors = squared_errors(stained, view)
        assert errors[22:26, 30:34].mean() > 20 * errors[:, :16].mean()


def test_masked_pixels_are_never_warped_and_a_lone_photo_gives_no_view(wall):
    gaussians, photos = wall
    assert len(new_views([gaussians], photos, count=4)) == 4
    assert new_views([gaussians], photos[:1], count=4) == []
    masked = [replace(photo, mask=np.zeros((48, 64), bool)) for photo in photos[1:]]
    assert new_views([gaussians], [photos[0], *masked], count=4) == []
