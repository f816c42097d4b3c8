"""Sizes and addresses at which the back ends change their path, checked against the CPU's baseline kernels."""

import pytest
import torch

from shared_cuda import Adam, Parameters, backends, compare, nearest, rasterise
from shared_cuda.blending import blend, lift_footprints
from tests.kernels.reference import assert_close, moved, random_scene

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def discs(centres, radii, depths=None):
    """The footprints of round, half-opaque Gaussians."""
    ones = torch.ones(len(centres))
    reach = (2 * torch.tensor(0.5 * 255).log()).sqrt() * ones
    depths = ones if depths is None else depths
    return torch.stack([*centres.T, reach / radii, 0 * ones, reach / radii, 0.5 * ones, depths, reach], dim=1)


def off_by_one_float(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def picture_and_gradients(scene, device):
    parameters, view = moved(*scene, device)
    image = rasterise(parameters, view).image
    target = torch.linspace(0, 1, image.numel()).view(image.shape).to(device)
    image.backward(image.detach() - target)
    return [image, compare(image, target).loss, view.camera_from_world.grad, *(leaf.grad for leaf in parameters)]


def assert_same_as_on_the_cpu(scene, device):
    found = picture_and_gradients(scene, device)
    with backends.using("baseline"):
        expected = picture_and_gradients(scene, "cpu")
    for mine, theirs in zip(found, expected, strict=True):
        assert (mine.cpu() - theirs).norm() < 3e-3 * theirs.norm()


@pytest.mark.parametrize(("count", "width", "height"), [(3, 1, 1), (257, 16, 16), (129, 17, 9), (3000, 300, 260)])
def test_partial_warps_tiles_and_sorts(device, count, width, height):
    if backends.serving(device) is backends.load("baseline"):
        pytest.skip("this is the back end that the others are compared with")
    assert_same_as_on_the_cpu(random_scene(1, count, width, height, size=0.3 if count < 1000 else 0.02), device)


@pytest.mark.parametrize("coefficients", [4, 16])
def test_tensors_may_start_anywhere(device, coefficients):
    parameters, view = moved(*random_scene(2, coefficients=coefficients), device)
    plain = Parameters(*(tensor.detach() for tensor in parameters))
    shifted = Parameters(*map(off_by_one_float, plain))
    for tensors in (plain, shifted):
        adam = Adam(dict.fromkeys(Parameters._fields, 0.01), epsilon=1e-3)
        rasterise(tensors, view, optimiser=adam).image.sum().backward()
        tensors.sh.grad = torch.ones_like(tensors.sh)
        adam.step({"sh": tensors.sh})
    for a, b in zip(shifted, plain, strict=True):
        assert_close(a, b, 1e-4)


def test_equal_depths_are_drawn_in_the_order_given(device):
    footprints = discs(torch.full((70, 2), 4.5), 3.0, torch.arange(70.0) % 2 + 1).to(device)
    values = torch.zeros(9, 9, 1, device=device)
    values[4, 4] = 1
    assert_close(lift_footprints(footprints, values)[:20:2, 0], 0.5 ** torch.arange(1.0, 11), 1e-4)


def test_more_tiles_than_sixteen_bits_count(device):
    width, height = 16 * 257, 16 * 256
    spots = torch.tensor([[8, 8], [2000, 3000], [width - 9, height - 9]])
    footprints = discs(spots + 0.5, 5.2).to(device)
    alpha = blend(footprints, footprints[:, :0], width, height)[1].cpu()
    assert alpha[spots[:, 1], spots[:, 0]].tolist() == pytest.approx([0.5] * 3, rel=1e-4)
    assert alpha.sum().item() == pytest.approx(3 * alpha[:16, :16].sum().item(), rel=1e-4)


def test_too_many_pairs_are_refused(device):
    footprints = discs(torch.full((70_000, 2), 100.0), 1e5).to(device)  # 2^32 pairs and a few more
    with pytest.raises(MemoryError, match="too large to draw"):
        blend(footprints, footprints[:, :0], 1 << 15, 512)


@needs_gpu
def test_a_large_scene_on_a_side_stream_of_each_gpu():
    scene = random_scene(3, 500_000, 1920, 1080, size=0.002)
    for index in range(torch.cuda.device_count()):
        with torch.cuda.stream(torch.cuda.Stream(index)), torch.cuda.device(0):
            assert_same_as_on_the_cpu(scene, torch.device("cuda", index))


@needs_gpu
def test_neighbours_among_millions_of_points():
    points = torch.randn(2_000_000, 3, generator=torch.Generator().manual_seed(0)) ** 5
    found = nearest(points.cuda(), points.cuda(), 20)[0][::500].cpu()
    assert torch.allclose(found, nearest(points, points[::500], 20)[0], rtol=1e-5, atol=1e-18)
