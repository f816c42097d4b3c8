import numpy as np
import torch
from scipy import ndimage

from ns_splat.vision.clip import Clip
from ns_splat.vision.features import Dino, pooled
from ns_splat.vision.keypoints import keypoints
from tests.vision import tiny


def test_dinov2_knows_an_object_elsewhere_in_the_picture(device, discs):
    picture, masks = discs
    regions, dino = torch.stack([masks[0], ~masks.any(dim=0)]).to(device), Dino(device)
    patches = dino.patches(picture, 135)
    assert patches.shape == (9, 15, 384)
    alike = pooled(patches, regions) @ pooled(dino.patches(picture.flip(1), 135), regions.flip(2)).T
    assert alike.diag().min() > 0.9 > alike[0, 1]


def test_clip_embeds_what_is_inside_each_mask_alone(tmp_path, discs):
    picture, masks = discs
    clip = Clip(torch.device("cpu"), tiny.clip(tmp_path))
    first = clip.regions(picture, masks)
    second = clip.regions(torch.where(masks[0, ..., None], picture, torch.rand_like(picture)), masks)
    torch.testing.assert_close(first.norm(dim=1), torch.ones(2))
    torch.testing.assert_close(first[0], second[0])
    assert (first[1] - second[1]).norm() > 0.01


def test_keypoints_turn_with_the_picture():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(128, 128, 3)), (3, 3, 0))
    rgb = (128 + 40 * noise / noise.std()).clip(0, 255).astype(np.uint8)
    first, second = keypoints(rgb, 60), keypoints(np.ascontiguousarray(np.rot90(rgb, -1)), 60)
    nearest = (first.descriptors @ second.descriptors.T).argmax(axis=1)
    x, y = first.pixels.T
    assert np.median(np.linalg.norm(second.pixels[nearest] - np.column_stack([128 - y, x]), axis=1)) < 0.2
    assert np.median(np.sin(second.angles[nearest] - first.angles)) > 0.99
    assert keypoints(np.zeros_like(rgb), 60).descriptors.shape == (0, 128)


def test_clip_sees_the_ends_of_a_long_object(tmp_path):
    clip = Clip(torch.device("cpu"), tiny.clip(tmp_path))
    plain = torch.zeros(10, 80, 3)
    marked = torch.where(torch.arange(80)[:, None] < 10, 1.0, plain)
    whole = torch.ones(1, 10, 80, dtype=torch.bool)
    assert (clip.regions(plain, whole) - clip.regions(marked, whole)).norm() > 0.001
