"""Values that no sane scene holds, and tensors that do not fit. sanitise.py runs these under the sanitizers too."""

import math
from dataclasses import is_dataclass, replace

import pytest
import torch

from shared_cuda import Adam, Instances, Parameters, Planes, Tally, backends, compare, lift, rasterise, self_check
from shared_cuda.blending import blend, lift_footprints
from shared_cuda.projection import REACH, project
from tests.kernels.reference import assert_close, moved, random_scene

HOSTILE = torch.tensor([math.nan, math.inf, -math.inf, 0, 1e-42, 3e38, -3e38, 1e19, -1e19, 1e-19, 88, -88, 20, -20])
SIZES = [(0, 9, 9), (40, 1, 1), (1, 7, 130), (203, 41, 67)]


def salted(tensor, seed, share=0.1):
    generator = torch.Generator().manual_seed(seed)
    values = HOSTILE[torch.randint(len(HOSTILE), tensor.shape, generator=generator)]
    return torch.where(torch.rand(tensor.shape, generator=generator) < share, values, tensor)


def assert_is_alpha(alpha):
    assert ((alpha >= 0) & (alpha <= 1)).all()


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize(("count", "width", "height"), SIZES)
def test_hostile_geometry_gives_a_finite_picture_and_can_be_stepped(device, count, width, height, antialiased):
    (*geometry, sh), view = random_scene(count, count, width, height, 4, antialiased)
    parameters = Parameters(*(salted(tensor, seed) for seed, tensor in enumerate(geometry)), sh)
    parameters, view = moved(parameters, replace(view, near=0.0), device)
    weights = lift(parameters, view, torch.ones(height, width, 1, device=device))
    with torch.no_grad():
        assert_is_alpha(rasterise(parameters, view).alpha)
    adam, statistics = Adam(dict.fromkeys(Parameters._fields, 0.01)), torch.zeros(count, 3, device=device)
    found = rasterise(parameters, view, optimiser=adam, tally=Tally(0.1, 0.5, statistics))
    assert_is_alpha(found.alpha)
    assert found.image.isfinite().all()
    assert weights.sum().item() == pytest.approx(found.alpha.sum().item(), rel=1e-3, abs=1e-5)
    found.image.backward(compare(found.image, torch.zeros_like(found.image), with_gradient=True).gradient)
    assert not statistics[found.footprints[:, REACH] == 0, :2].any()


@pytest.mark.parametrize("seed", range(4))
def test_a_hostile_camera_and_hostile_colours_leave_alpha_in_its_range(device, seed):
    parameters, view = random_scene(seed)
    pose, extreme = salted(view.camera_from_world, seed, 0.05 * seed), [1e-30, 1e30, math.inf, 40.0][seed]
    view = replace(view, camera_from_world=pose, fx=extreme, cy=[20.0, math.nan, -1e30, 20.0][seed])
    found = rasterise(*moved(parameters._replace(sh=salted(parameters.sh, seed)), view, device), with_depth=True)
    assert_is_alpha(found.alpha)
    (found.image.sum() + found.depth.sum()).backward()


@pytest.mark.parametrize("channels", [1, 3, 10])
@pytest.mark.parametrize(("count", "width", "height"), SIZES)
def test_hostile_footprints_reach_no_row_that_is_not_drawn(device, count, width, height, channels):
    footprints = salted(project(*random_scene(count, count, width, height))[0], channels).to(device).requires_grad_()
    features = salted(torch.ones(count, channels), 0).to(device).requires_grad_()
    values = salted(torch.ones(height, width, channels), 1).to(device)
    blend(footprints, features, width, height)[0].backward(values)
    blend(footprints.detach(), features.detach(), width, height)
    undrawn = ~(footprints[:, REACH] > 0)
    assert not features.grad[undrawn].any()
    assert not lift_footprints(footprints, values)[undrawn].any()


@pytest.mark.parametrize(("count", "copies"), [(0, 2), (5, 0), (300, 19)])
def test_hostile_instances_give_a_finite_picture(device, count, copies):
    (*geometry, sh), view = random_scene(3, count, coefficients=1)
    shapes, offsets = salted(torch.column_stack(geometry).T, 0), salted(torch.zeros(copies, 7, count), 1)
    offsets[:, 3:6] = 0
    tensors = (shapes, sh.permute(1, 2, 0), offsets, salted(torch.eye(4)[:3].repeat(copies, 1, 1), 2, 0.02))
    *planes, poses = (tensor.to(device).requires_grad_() for tensor in tensors)
    instances = Instances(*map(Planes, planes), poses, torch.tensor(100.0, device=device))
    found = rasterise(*moved(random_scene(0, 0)[0], view, device), instances=[instances])
    assert_is_alpha(found.alpha)
    assert found.image.isfinite().all()
    found.image.sum().backward()


@pytest.mark.parametrize(("width", "height"), [(1, 1), (11, 1), (150, 40)])
def test_a_mask_hides_hostile_pixels_from_the_loss(device, width, height):
    target = torch.linspace(0, 1, height * width * 3).view(height, width, 3)
    image = salted(target, 0, 0.3)
    mask = (image == target).all(dim=2)
    found = compare(image.to(device), target.to(device), mask.to(device), with_gradient=True)
    assert found.loss.item() == pytest.approx(0, abs=1e-4)
    assert found.gradient.isfinite().all()
    image[0, 0, 0] = math.nan
    assert compare(image.to(device), target.to(device), with_gradient=True).loss.isnan()


# Arguments that nothing else fixes the size of. A trace is trusted: it never leaves shared_cuda, which makes it for
# the picture that is to be lifted.
FREE = {"blend_backward": {0}, "lift": {0, 2}, "nearest": {0}}


def misfits(value):
    """`value` with one of the tensors in it made wrong, in each of several ways."""
    if isinstance(value, torch.Tensor):
        yield value.double()
        yield value[1:].contiguous()
        yield value[None]
        yield torch.stack([value, value], dim=-1)[..., 0]
        yield value[:1].expand(value.shape)
        yield value.to("meta")
        yield "a tensor"
    elif is_dataclass(value) and hasattr(value, "mean"):
        yield replace(value, square=None)
        for name in ("gradient", "mean", "square"):
            yield from (replace(value, **{name: wrong}) for wrong in misfits(getattr(value, name)))
    elif isinstance(value, tuple | list):
        yield value[:-1]
        for place, item in enumerate(value):
            yield from ((*value[:place], wrong, *value[place + 1 :]) for wrong in misfits(item))


def test_every_kernel_refuses_every_tensor_that_does_not_fit(device, request):
    refused = set()

    class Trial(self_check._Trial):
        def run(self, kernel, *arguments):
            for place in set(range(len(arguments))) - FREE.get(kernel, set()):
                for wrong in misfits(arguments[place]):
                    with pytest.raises((TypeError, ValueError, IndexError, AttributeError, RuntimeError, BufferError)):
                        super().run(kernel, *arguments[:place], wrong, *arguments[place + 1 :])
                    refused.add(kernel)
            return super().run(kernel, *arguments)

    assert list(Trial(request.node.callspec.params["device"], device).results())
    assert refused == {name for name in dir(backends.serving(device)) if not name.startswith("_")}


def test_inputs_may_have_any_strides_but_what_is_stepped_may_not(device):
    parameters, view = moved(*random_scene(0), device)
    strided = Parameters(*(torch.stack([tensor, tensor], dim=-1)[..., 0] for tensor in parameters))
    assert_close(rasterise(strided, view).image, rasterise(parameters, view).image, 0)
    with pytest.raises(ValueError, match="contiguous"):
        rasterise(strided, view, optimiser=Adam({}))


@pytest.mark.parametrize(("width", "height"), [(0, 5), (5, 0), (40_000, 1)])
def test_a_picture_past_the_limits_is_refused(device, width, height):
    with pytest.raises(ValueError, match="1 to 32768 pixels"):
        blend(torch.ones(3, 8, device=device), torch.ones(3, 1, device=device), width, height)
