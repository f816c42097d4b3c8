import math
from dataclasses import replace

import pytest
import torch

from shared_cuda import Parameters, View, lift, rasterise
from shared_cuda.projection import ABSGRAD
from tests.kernels import reference
from tests.kernels.reference import assert_close, moved, random_scene


def probe(seed, *outputs, pixels=None):
    """A scalar that depends on every value of the outputs, or on those at the `pixels` that are not 0."""
    generator = torch.Generator().manual_seed(seed)
    if pixels is not None:
        outputs = [torch.atleast_3d(output) * pixels[..., None].to(output) for output in outputs]
    return sum((output * torch.randn(output.shape, generator=generator).to(output)).sum() for output in outputs)


def leaves(parameters, view):
    return [*parameters, view.camera_from_world]


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize("coefficients", [1, 4, 9, 16])
def test_colour_depth_alpha_and_their_gradients_match_the_reference(device, coefficients, antialiased):
    scene = random_scene(coefficients + antialiased, coefficients=coefficients, antialiased=antialiased)
    ours, theirs = moved(*scene, device), moved(*scene, dtype=torch.float64)
    background = torch.tensor([0.2, 0.5, 0.9])
    found = rasterise(*ours, background=background.to(device), with_depth=True)
    image, alpha, depth = reference.rasterise(*theirs, background=background)
    assert_close(found.image, image, 2e-5, outliers=0.002)
    assert_close(found.alpha, alpha, 2e-5, outliers=0.002)
    assert_close(found.depth * found.alpha, depth * alpha, 2e-5, outliers=0.002)
    pixels = reference.clear_of_the_cut_off(*theirs)
    probe(0, found.image, found.alpha, found.depth * found.alpha, pixels=pixels).backward()
    probe(0, image, alpha, depth * alpha, pixels=pixels).backward()
    for mine, expected in zip(leaves(*ours), leaves(*theirs), strict=True):
        assert_close(mine.grad, expected.grad, 5e-4)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 8, 9, 19])
def test_any_number_of_channels(device, channels):
    scene = random_scene(channels, count=40, width=35, height=19)
    ours, theirs = moved(*scene, device), moved(*scene, dtype=torch.float64)
    values = torch.randn(41, channels, generator=torch.Generator().manual_seed(0))
    mine, expected = values.to(device).clone().requires_grad_(), values.double().requires_grad_()
    found = rasterise(*ours, features=mine[1:], background=mine[0])
    image, alpha, _ = reference.rasterise(*theirs, expected[1:], expected[0])
    assert_close(found.image, image, 2e-5, outliers=0.004)
    pixels = reference.clear_of_the_cut_off(*theirs)
    probe(1, found.image, found.alpha, pixels=pixels).backward()
    probe(1, image, alpha, pixels=pixels).backward()
    assert_close(mine.grad, expected.grad, 2e-4)
    for a, b in zip(ours[0][:4], theirs[0][:4], strict=True):
        assert_close(a.grad, b.grad, 5e-4)
    assert not ours[0].sh.grad.any()


@pytest.mark.parametrize(
    ("count", "size", "width", "height"), [(700, 0.3, 40, 33), (2500, 0.01, 33, 18), (30, 0.5, 150, 70)]
)
def test_deep_tiny_and_huge_gaussians(device, count, size, width, height):
    scene = random_scene(count, count, width, height, coefficients=1, size=size)
    ours, theirs = moved(*scene, device), moved(*scene, dtype=torch.float64)
    found, expected = rasterise(*ours).image, reference.rasterise(*theirs)[0]
    assert_close(found, expected, 1e-4, outliers=0.004)
    probe(2, found).backward()
    probe(2, expected).backward()
    for a, b in zip(leaves(*ours), leaves(*theirs), strict=True):
        assert_close(a.grad, b.grad, 3e-3, outliers=0.002)


@pytest.mark.parametrize(
    ("count", "size", "width", "height", "channels"),
    [(900, 0.3, 40, 33, 3), (2500, 0.01, 33, 18, 11), (30, 0.5, 50, 140, 1), (400, 0.01, 37, 135, 4)],
)
def test_a_picture_that_needs_no_gradient_matches_the_reference(device, count, size, width, height, channels):
    """The CPU then keeps no trace, and draws small Gaussians in another way. A few needles cross them."""
    parameters, view = random_scene(count, count, width, height, coefficients=1, size=size)
    parameters.log_scales[:3] = torch.tensor([0.5, -7.0, -7.0])
    features = torch.rand(count, channels, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        found = rasterise(*moved(parameters, view, device), features=features.to(device))
        image, alpha, _ = reference.rasterise(*moved(parameters, view, dtype=torch.float64), features.double())
    assert_close(found.image, image, 1e-4, outliers=0.004)
    assert_close(found.alpha, alpha, 1e-4, outliers=0.004)


def test_needles_are_drawn_in_every_tile_that_they_cross(device):
    parameters, view = random_scene(3, count=25, width=170, height=110, coefficients=1)
    parameters = parameters._replace(log_scales=torch.tensor([0.5, -7.0, -7.0]).repeat(25, 1))
    expected = reference.rasterise(*moved(parameters, view, dtype=torch.float64))[1]
    assert_close(rasterise(*moved(parameters, view, device)).alpha, expected, 5e-4, outliers=0.001)


def test_the_thinnest_needles_keep_their_alpha_at_every_slant(device):
    """A few pixels to their side alpha is too small for a float, and further down it is back in that column."""
    slants = torch.linspace(0.02, 3.1, 24)
    wxyz = torch.stack([(slants / 2).cos(), 0 * slants, 0 * slants, (slants / 2).sin()], dim=1)
    view = View(torch.eye(4)[:3], 100.0, 100.0, 35.3, 70.1, 70, 140)
    for turn in wxyz:
        needle = (torch.tensor([0.0, 0, 2]), torch.tensor([0.0, -12, -12]), turn, torch.tensor(9.0), torch.ones(3, 1))
        parameters = Parameters(*(tensor[None] for tensor in needle))
        expected = reference.rasterise(*moved(parameters, view, dtype=torch.float64))[1]
        assert_close(rasterise(*moved(parameters, view, device)).alpha, expected, 1e-4, outliers=0.001)


def test_a_gaussian_that_changes_no_pixel_has_no_absgrad(device):
    parameters, view = moved(*random_scene(4), device)
    black = torch.zeros(60, 3, device=device, requires_grad=True)
    found = rasterise(parameters, view, features=black)
    found.footprints.retain_grad()
    found.image.sum().backward()
    assert black.grad.any() and not found.footprints.grad.any()


@pytest.mark.parametrize("antialiased", [False, True])
def test_gradients_match_finite_differences(device, antialiased):
    """Few, wide Gaussians far apart in depth, so that no step crosses a cut-off or changes the order."""
    parameters, view = random_scene(5, count=4, width=16, height=12, antialiased=antialiased)
    view = replace(view, camera_from_world=torch.eye(4)[:3])
    means = torch.tensor([[0.1, 0.2, 2], [-0.3, 0.1, 3], [0.2, -0.3, 4], [0.0, 0.4, 5]])
    log_scales = torch.tensor([-0.3, 0.0, 0.3]) + (0.45 * means[:, 2:]).log()
    scene = moved(Parameters(means, log_scales, parameters.wxyz, torch.zeros(4), parameters.sh * 0.2), view, device)

    def loss():
        found = rasterise(*scene, with_depth=True)
        return probe(3, found.image.double(), found.alpha.double(), found.depth.double())

    loss().backward()
    generator = torch.Generator().manual_seed(0)
    for leaf in leaves(*scene):
        direction = leaf.grad / leaf.grad.norm() + 0.1 * torch.randn(leaf.shape, generator=generator).to(device)
        with torch.no_grad():
            above = (leaf.add_(0.005 * direction), loss())[1]
            below = (leaf.sub_(0.01 * direction), loss())[1]
            leaf.add_(0.005 * direction)
        assert float(above - below) / 0.01 == pytest.approx(float((leaf.grad * direction).sum()), rel=0.01)


def test_a_scale_in_the_pose_is_a_scaled_scene(device):
    parameters, view = moved(*random_scene(6), device)
    scaled = view.camera_from_world * torch.tensor([1e3, 1e3, 1e3, 1], device=device)
    small = parameters._replace(means=parameters.means / 1e3, log_scales=parameters.log_scales - math.log(1e3))
    found = rasterise(small, replace(view, camera_from_world=scaled))
    assert_close(found.image, rasterise(parameters, view).image, 1e-4, outliers=0.002)


@pytest.mark.parametrize("channels", [1, 3, 11])
def test_lifting_is_the_transpose_of_rendering(device, channels):
    scene = random_scene(7, count=150, size=0.2)
    values = torch.rand(37, 45, channels, generator=torch.Generator().manual_seed(0))
    exact = moved(*scene, dtype=torch.float64)
    values *= reference.clear_of_the_cut_off(*exact)[..., None]
    weights = reference.weights_and_colours(*exact)[0]
    expected = torch.einsum("hwn,hwc->nc", weights, values.double())
    assert_close(lift(*moved(*scene, device), values.to(device)), expected, 1e-4)


def test_the_absgrad_counts_pixels_that_disagree(device):
    parameters, view = random_scene(0, count=1, width=20, height=20, coefficients=1)
    parameters = parameters._replace(means=torch.tensor([[0.0, 0, 2]]), logit_opacities=torch.zeros(1))
    found = rasterise(*moved(parameters, replace(view, camera_from_world=torch.eye(4)[:3]), device))
    found.footprints.retain_grad()
    signs = torch.tensor([1.0, -1.0], device=device).repeat(10)
    (found.alpha * signs).sum().backward()
    assert found.footprints.grad[0, ABSGRAD].item() == pytest.approx(found.alpha.sum().item(), rel=1e-3)


@pytest.mark.parametrize("count", [0, 30])
def test_a_view_that_sees_nothing_gives_the_background_and_zero_gradients(device, count):
    parameters, view = random_scene(8, count=count)
    parameters, view = moved(parameters, replace(view, near=100.0), device)
    background = torch.tensor([0.1, 0.2, 0.3], device=device)
    found = rasterise(parameters, view, background=background, with_depth=True)
    assert torch.equal(found.image, background.expand(37, 45, 3))
    assert not found.alpha.any() and not found.depth.any()
    (found.image.sum() + found.depth.sum()).backward()
    assert not any(leaf.grad.any() for leaf in leaves(parameters, view))
    assert not lift(parameters, view, found.image.detach()).any()


def test_broken_gaussians_are_not_drawn_and_spoil_no_gradient(device):
    parameters, view = random_scene(9)
    parameters.means[0, 0] = math.nan
    parameters.means[1] = math.inf
    parameters.wxyz[2] = 0
    parameters.log_scales[3] = 500
    parameters.logit_opacities[4] = math.nan
    parameters.log_scales[5, 0] = math.nan
    scene = moved(parameters, view, device)
    found = rasterise(*scene).image
    assert_close(found, rasterise(*moved(Parameters(*(p[6:] for p in parameters)), view, device)).image, 1e-6)
    found.sum().backward()
    assert all(leaf.grad.isfinite().all() for leaf in leaves(*scene))


def test_tensors_of_the_wrong_type_or_size_are_refused(device):
    parameters, view = moved(*random_scene(0), device)
    with pytest.raises(TypeError):
        rasterise(parameters._replace(wxyz=parameters.wxyz.double()), view)
    with pytest.raises(ValueError, match="size"):
        rasterise(parameters._replace(wxyz=parameters.wxyz[1:]), view)
    with pytest.raises(ValueError, match="size"):
        rasterise(parameters, view, features=parameters.means[1:])
