"""Instances against the scene that they expand to."""

import math
from dataclasses import replace

import pytest
import roma
import torch
from torch.nn.functional import normalize, pad

from shared_cuda import Instances, Parameters, Planes, Tally, bounding_radius, rasterise
from shared_cuda.instancing import Conditions, Selection, project_scene
from shared_cuda.projection import REACH, project
from tests.kernels import reference
from tests.kernels.reference import assert_close, moved, random_scene
from tests.kernels.test_rasterise import probe


def random_template(seed, view, count=37, copies=3, coefficients=16, spread=0.6):
    """Shapes, harmonics, offsets, and the instances' quaternions, scales and places around the middle of the view."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=generator)

    shapes = normal(11, count) * torch.tensor([0.2] * 3 + [0.5] * 3 + [1] * 5)[:, None]
    shapes[3:6] += math.log(0.06)
    offsets = normal(copies, 7, count) * torch.tensor([0.05] * 3 + [0.7] * 4)[:, None]
    camera = view.camera_from_world.detach().cpu()
    places = (spread * normal(copies, 3) + torch.tensor([0, 0, 2.5]) - camera[:, 3]) @ camera[:, :3]
    return [
        shapes,
        0.5 * normal(3, coefficients, count),
        offsets,
        normal(copies, 4),
        normal(copies).mul(0.3).exp(),
        places,
    ]


def instances_of(shapes, harmonics, offsets, xyzw, scales, places):
    linear = roma.unitquat_to_rotmat(normalize(xyzw, dim=1)) * scales[:, None, None]
    shapes, harmonics, offsets = (
        each if isinstance(each, Planes) else Planes(each) for each in (shapes, harmonics, offsets)
    )
    poses = torch.cat([linear, places[..., None]], dim=2)
    return Instances(shapes, harmonics, offsets, poses, bounding_radius(shapes, offsets))


def expanded(shapes, harmonics, offsets, xyzw, scales, places):
    """Each instance as plain Gaussians in the world. Its harmonics are turned by a fit to the reference's basis."""
    probes = normalize(torch.randn(80, 3, generator=torch.Generator().manual_seed(0)).to(shapes), dim=1)
    k = harmonics.shape[1]
    for own, turn, scale, place in zip(offsets, normalize(xyzw, dim=1), scales, places, strict=True):
        rotation = roma.unitquat_to_rotmat(turn)
        sh = harmonics.permute(2, 0, 1) + pad(own[3:6].T[..., None], (0, k - 1))
        turn_sh = reference.harmonics(probes, k).pinverse() @ reference.harmonics(probes @ rotation, k)
        wxyz = roma.quat_product(turn.expand(len(sh), 4), shapes[6:10].T.roll(-1, 1)).roll(1, 1)
        means = scale * (shapes[:3] + own[:3]).T @ rotation.T + place
        yield Parameters(means, shapes[3:6].T + scale.log(), wxyz, shapes[10] + own[6], sh @ turn_sh.T)


def project_instances(instances, view):
    nothing = Parameters(*(tensor.to(instances.radius.device) for tensor in random_scene(0, 0)[0]))
    footprints, colours, (shown,) = project_scene(nothing, [instances], view, None, None)
    return footprints, colours, shown


def leaves(tensors, device, dtype=torch.float32):
    return [tensor.to(device, dtype).clone().requires_grad_() for tensor in tensors]


@pytest.mark.parametrize(("coefficients", "antialiased"), [(1, False), (4, True), (9, False), (16, True)])
def test_pictures_and_gradients_are_those_of_the_expanded_scene(device, coefficients, antialiased, tolerance=2e-3):
    parameters, view = random_scene(coefficients, 12, 30, 22, coefficients, antialiased, size=0.05)
    templates = [random_template(1, view, 37, 3, coefficients), random_template(2, view, 9, 2, coefficients)]
    templates[0][5][1] -= 50 * view.camera_from_world[2, :3]  # Behind the camera, between two that are in view.

    plain, camera = moved(parameters, view, device)
    ours = [leaves(template, device) for template in templates]
    found = rasterise(plain, camera, instances=[instances_of(*template) for template in ours], with_depth=True)
    assert [places.tolist() for places in found.shown] == [[0, 2], [0, 1]]
    probe(0, found.image, found.alpha).backward()

    exact, exact_camera = moved(parameters, view, dtype=torch.float64)
    theirs = [leaves(template, "cpu", torch.float64) for template in templates]
    whole = Parameters(*map(torch.cat, zip(exact, *expanded(*theirs[0]), *expanded(*theirs[1]), strict=True)))
    image, alpha, depth = reference.rasterise(whole, exact_camera)
    probe(0, image, alpha).backward()

    for mine, expected in [(found.image, image), (found.alpha, alpha), (found.depth * found.alpha, depth * alpha)]:
        assert_close(mine, expected, tolerance, 0.005)
    for mine, expected in zip([*plain, *ours[0], *ours[1]], [*exact, *theirs[0], *theirs[1]], strict=True):
        assert_close(mine.grad, expected.grad, tolerance, 0.01)
    # The two agree on the camera's gradient along similarities, such as a shift.
    assert_close(camera.camera_from_world.grad[:, 3], exact_camera.camera_from_world.grad[:, 3], 2 * tolerance)


def test_integers_are_drawn_as_the_values_that_they_stand_for(device):
    view = moved(*random_scene(3), device)[1]
    template = [tensor.to(device) for tensor in random_template(3, view, 300, 18, spread=0.3)]
    rounded = []
    for values, kind in zip(template, (torch.int16, torch.int8, torch.int8), strict=False):
        steps = values.abs().amax(dim=-1) / torch.iinfo(kind).max
        rounded.append(Planes((values / steps[..., None]).round().to(kind), steps))
    found = project_instances(instances_of(*rounded, *template[3:]), view)
    expected = project_instances(instances_of(*(planes.decoded() for planes in rounded), *template[3:]), view)
    assert len(found[2]) == 18
    for mine, theirs in zip(found, expected, strict=True):
        assert_close(mine, theirs, 1e-4)


def test_conditions_leave_out_the_gaussians_that_share_no_case_and_change_no_other(device):
    view = moved(*random_scene(4), device)[1]
    instances = instances_of(*(tensor.to(device) for tensor in random_template(4, view, 75, 5, spread=0.2)))
    planes = instances.shapes, instances.harmonics, instances.offsets
    poses = view.camera_from_world.detach() @ pad(instances.world_from_template, (0, 0, 0, 1))
    poses[:, :, 3] += view.camera_from_world.detach()[:, 3]
    everything = Selection(planes, torch.arange(5, device=device), poses)
    generator = torch.Generator().manual_seed(4)
    of_gaussians = torch.randint(8, (2, 75), generator=generator) << 59
    of_gaussians[0, 16:48] = 0  # Whole vectors are left out too.
    of_instances = torch.randint(1, 8, (5, 2), generator=generator) << 59
    met = torch.tensor([all(own & case) for own in of_instances for case in of_gaussians.T], device=device)
    conditions = Conditions(of_gaussians.to(device), of_instances.to(device))

    nothing = Parameters(*(tensor.to(device) for tensor in random_scene(0, 0)[0]))
    whole = project_scene(nothing, [everything], view, None, None)
    found = project_scene(nothing, [everything._replace(conditions=conditions)], view, None, None)
    assert whole[0][met, REACH].any() and whole[0][~met, REACH].any()
    for mine, expected in zip(found[:2], whole[:2], strict=True):
        assert torch.equal(mine, expected * met[:, None])


@pytest.mark.parametrize("seed", range(3))
def test_instances_out_of_view_get_no_rows_and_would_have_drawn_nothing(device, seed):
    view = random_scene(seed)[1]
    template = random_template(seed, view, 3, 150, 1, spread=3.0)
    template[0][3:6] += seed  # Large Gaussians reach in from far outside.
    camera = replace(view, camera_from_world=view.camera_from_world.to(device))
    footprints, _, shown = project_instances(instances_of(*(tensor.to(device) for tensor in template)), camera)
    whole = Parameters(*(torch.cat(parts).to(device) for parts in zip(*expanded(*template), strict=True)))
    drawn = project(whole, camera)[0][:, REACH].view(150, 3) > 0
    assert 0 < len(shown) < 140 and len(footprints) == 3 * len(shown)
    assert drawn.sum() == drawn[shown].sum() == (footprints[:, REACH] > 0).sum()


def test_a_view_without_instances_gives_them_zero_gradients(device):
    parameters, view = moved(*random_scene(4), device)
    template = random_template(4, view)
    template[5] -= 50 * view.camera_from_world[2, :3].detach().cpu()
    template = leaves(template, device)
    found = rasterise(parameters, view, instances=[instances_of(*template)])
    assert torch.equal(found.image, rasterise(parameters, view).image)
    found.image.sum().backward()
    assert not any(tensor.grad.any() for tensor in template)


def test_a_broken_gaussian_spoils_nothing(device):
    parameters, view = moved(*random_scene(5, 5), device)
    template = random_template(5, view)
    template[0][0, 3], template[0][6:10, 4] = math.nan, 0
    template = leaves(template, device)
    found = rasterise(parameters, view, instances=[instances_of(*template)])
    found.image.sum().backward()
    assert all(tensor.grad.isfinite().all() and tensor.grad.any() for tensor in template)


def test_the_statistics_are_summed_over_the_instances(device):
    parameters, view = moved(*random_scene(6, 0), device)
    template = random_template(6, view, coefficients=1, spread=0.3)
    shared, each = torch.ones(37, 3, device=device), torch.zeros(3 * 37, 3, device=device)
    instances = replace(instances_of(*leaves(template, device)), tally=Tally(statistics=shared))
    probe(0, rasterise(parameters, view, instances=[instances]).image).backward()
    whole = Parameters(*leaves(map(torch.cat, zip(*expanded(*template), strict=True)), device))
    probe(0, rasterise(whole, view, tally=Tally(statistics=each)).image).backward()
    assert_close(shared[:, 0] - 1, each.view(3, 37, 3)[..., 0].sum(dim=0), 2e-3)
    assert torch.equal(shared[:, 1] - 1, each.view(3, 37, 3)[..., 1].sum(dim=0))
