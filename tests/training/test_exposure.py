import numpy as np
import pytest
import torch

from ns_splat.scene.camera import Camera
from ns_splat.training import exposure
from ns_splat.training.targets import Target
from shared_cuda import Rendering


def along_a_wall(count):
    return [Camera.looking_at([x, 0, 0], [x, 0, 5], [0, 1, 0], 20, 20, 20) for x in range(count)]


def share_taken_out(true_log_gains):
    """Of the photos' exposures, against a splat that stays grey."""
    cameras = along_a_wall(len(true_log_gains))
    gains = exposure.Exposure(cameras, 5.0, torch.device("cpu"))
    found = gains.log_gains
    for index in list(range(len(cameras))) * 12:
        photo = torch.full((20, 20, 3), round(128 * np.exp(true_log_gains[index])), dtype=torch.uint8)
        seen = Rendering(torch.full((20, 20, 3), 0.5) * found[index].exp(), torch.ones(20, 20), None, torch.empty(0, 8))
        gains.follow(index, seen, Target(cameras[index], photo, None, None))
    return np.polyfit(true_log_gains, found[:, 0], 1)[0]


def test_random_exposure_is_taken_out_and_that_of_a_place_is_left_to_the_splat():
    gains = np.random.default_rng(0).normal(size=60) * 0.2
    assert share_taken_out(gains) > 0.7
    assert share_taken_out(np.sort(gains)) < 0.4


@pytest.mark.parametrize(("count", "first"), [(1, [0]), (2, [1]), (9, [1, 2, 3])])
def test_similar_views_are_the_nearest_others(count, first):
    assert exposure.similar_views(along_a_wall(count), 5.0)[0].tolist() == first
