import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from ns_instgs.finding.images import blurred
from ns_instgs.finding.supports import large_planes
from ns_splat.scene.similarity import Similarity


@pytest.mark.parametrize("width", [3, 9, 41])
def test_the_blur_is_torch_s_pooling(width):
    planes = torch.rand(2, 3, 17, 26, generator=torch.Generator().manual_seed(0))
    expected = F.avg_pool2d(planes, width, 1, width // 2, count_include_pad=False)
    torch.testing.assert_close(blurred(planes, width), expected)


@pytest.mark.parametrize("seed", range(4))
def test_a_floor_and_a_wall_are_found_among_clutter_in_any_frame(seed):
    random = np.random.default_rng(seed)
    points = random.uniform(0, 1, (1500, 3))
    points[:600, 2] = random.normal(0, 0.004, 600)
    points[600:900, 0] = random.normal(0, 0.004, 300)
    frame = Similarity(Rotation.random(random_state=seed).as_matrix(), random.normal(size=3), 10 ** random.normal())
    eye = frame.apply([0.5, 0.5, 0.5])
    floor, wall = large_planes(frame.apply(points), np.ones(len(points)), eye, 0.015 * frame.scale, 0.1)
    for plane, axis in ((floor, 2), (wall, 0)):
        assert plane.normal @ frame.rotation[:, axis] > 0.999
        assert plane.heights(eye) / frame.scale == pytest.approx(0.5, abs=0.003)
        assert plane.thickness / frame.scale == pytest.approx(0.012, rel=0.3)
