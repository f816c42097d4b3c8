import pytest
import torch
import torch.nn.functional as F

from ns_instgs.finding.images import blurred


@pytest.mark.parametrize("width", [3, 9, 41])
def test_the_blur_is_torch_s_pooling(width):
    planes = torch.rand(2, 3, 17, 26, generator=torch.Generator().manual_seed(0))
    expected = F.avg_pool2d(planes, width, 1, width // 2, count_include_pad=False)
    torch.testing.assert_close(blurred(planes, width), expected)
