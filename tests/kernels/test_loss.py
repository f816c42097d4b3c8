import pytest
import torch

from shared_cuda import compare, photometric_loss
from tests.kernels.reference import assert_close


def pictures(width, height):
    generator = torch.Generator().manual_seed(width)
    target = torch.randint(256, (height, width, 3), generator=generator, dtype=torch.uint8)
    image = 0.7 * target / 255 + 0.3 * torch.rand(height, width, 3, generator=generator)
    return image, target, torch.rand(height, width, generator=generator) > 0.3


def reference_ssim(x, y):
    window = torch.exp(-((torch.arange(11.0, dtype=x.dtype) - 5) ** 2) / 4.5)
    window = (window[:, None] * window / window.sum() ** 2)[None, None]

    def blur(picture):
        return torch.nn.functional.conv2d(picture.permute(2, 0, 1)[:, None], window)

    a, b = blur(x), blur(y)
    structure = (2 * (blur(x * y) - a * b) + 0.03**2) / (blur(x * x) + blur(y * y) - a * a - b * b + 0.03**2)
    return (structure * (2 * a * b + 0.01**2) / (a * a + b * b + 0.01**2)).mean()


@pytest.mark.parametrize(("width", "height"), [(11, 11), (12, 30), (53, 41), (290, 23), (20, 140)])
@pytest.mark.parametrize(("as_bytes", "masked"), [(True, False), (False, True)])
def test_loss_and_gradient_match_plain_torch(device, width, height, as_bytes, masked):
    image, target, mask = pictures(width, height)
    expected, truth = image.double().requires_grad_(), target.double() / 255
    shown = torch.where(mask[..., None], expected, truth) if masked else expected
    loss = 0.7 * (shown - truth).abs().mean() + 0.3 * (1 - reference_ssim(shown, truth))
    loss = loss + 1.5 * (shown - truth).square().mean()
    (2 * loss).backward()

    mine = image.to(device).requires_grad_()
    arguments = ((target if as_bytes else target / 255).to(device), mask.to(device) if masked else None, 0.3)
    found = photometric_loss(mine, *arguments, squared_weight=1.5)
    (2 * found).backward()
    assert found.item() == pytest.approx(loss.item(), rel=1e-4)
    assert compare(mine, *arguments).mse.item() == pytest.approx((shown - truth).square().mean().item(), rel=1e-4)
    assert_close(mine.grad, expected.grad, 1e-4)


def test_ssim_is_the_one_that_nerfstudio_reports(device):
    oracle = pytest.importorskip("pytorch_msssim")
    image, target, _ = pictures(50, 40)
    expected = oracle.ssim(image.permute(2, 0, 1)[None], target.permute(2, 0, 1)[None] / 255, data_range=1.0)
    assert compare(image.to(device), target.to(device)).ssim.item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize(("width", "height"), [(1, 1), (10, 40), (40, 7)])
def test_a_picture_smaller_than_the_window_has_l1_alone(device, width, height):
    image, target, _ = pictures(width, height)
    found = compare(image.to(device), target.to(device), with_gradient=True)
    difference = image - target / 255
    assert found.loss.item() == pytest.approx(0.8 * difference.abs().mean().item(), rel=1e-4)
    assert_close(found.gradient, 0.8 * difference.sign() / image.numel(), 1e-5)
