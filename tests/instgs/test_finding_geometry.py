import numpy as np
import pytest
import roma
import torch
import torch.nn.functional as F

from ns_instgs.finding.registration import _fitted
from ns_instgs.finding.views import blurred


@pytest.mark.parametrize("width", [3, 9, 41])
def test_the_blur_is_torch_s_pooling(width):
    planes = torch.rand(2, 3, 17, 26, generator=torch.Generator().manual_seed(0))
    expected = F.avg_pool2d(planes, width, 1, width // 2, count_include_pad=False)
    torch.testing.assert_close(blurred(planes, width), expected)


def test_rigid_fits_are_roma_s_even_where_a_mirror_would_fit_better():
    random = np.random.default_rng(0)
    source, weights = random.normal(size=(20, 3)), random.random((12, 20))
    goals = source @ random.normal(size=(12, 3, 3)) + random.normal(size=(12, 1, 3))
    expected = roma.rigid_points_registration(*map(torch.tensor, (source + 0 * goals, goals, weights)))
    for ours, theirs in zip(_fitted(source, goals, weights), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-9)
