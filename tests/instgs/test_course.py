"""Merging, fine-tuning and judging, given the repeats."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from ns_instgs.course import FINE_TUNE, InstancingCourse, Outcome, instanced
from ns_instgs.finding import Copy, Repeat
from ns_instgs.report import savings
from ns_instgs.templates.background import lean_background
from ns_instgs.templates.merging import merged, seen_in
from ns_instgs.templates.options import FineTuneOptions
from ns_instgs.templates.validation import PsnrLosses
from ns_splat.align.distances import degrees_between
from ns_splat.align.gauss_newton import Pivot
from ns_splat.scene.blocks import joined, together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene, Template
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from ns_splat.shrinking import merged as merged_down
from ns_splat.training.targets import Targets
from tests import scenes
from tests.instgs import toys


def targets(photos):
    return Targets(photos, torch.device("cpu"), 0)


def plates(shifts, colours, halves=()):
    """Copies of a square, each shifted off its pose along its normal. Those in `halves` lack one half."""
    random, parts, copies = np.random.default_rng(0), [], []
    for index, (shift, colour) in enumerate(zip(shifts, colours, strict=True)):
        means = random.uniform([0 if index in halves else -1, -1, shift], [1, 1, shift], (400, 3))
        arrays = [means, np.full((400, 3), -3), np.ones((400, 4)), np.ones(400), np.full((400, 3, 1), colour)]
        parts.append(Gaussians(*(array.astype("f4") for array in arrays)).transformed(toys.POSES[index]))
        copies.append(Copy(400 * index + torch.arange(400), toys.POSES[index]))
    return joined(parts).to("cpu"), Repeat(copies, "plate")


def test_offsets_start_as_the_true_differences():
    gaussians, repeat = plates([0.03, -0.03], [1.0, -0.5])
    template, offsets = merged(gaussians, repeat, torch.ones(800))
    assert len(template) == 400
    assert np.allclose(offsets[:, :3].mean(dim=2), [[0, 0, 0.03], [0, 0, -0.03]], atol=0.004)
    assert np.allclose(template.sh[:, :, 0].T + offsets[:, 3:6], [[[1.0]], [[-0.5]]], atol=0.1)


def test_a_side_that_one_copy_lacks_comes_from_the_others_in_its_own_colour():
    gaussians, repeat = plates([0, 0, 0], [1.0, -0.5, -0.5], halves=[0])
    template, offsets = merged(gaussians, repeat, torch.ones(1200))
    hidden = template.means[:, 0] < -0.3
    assert hidden.sum() > 60
    assert (template.sh[hidden, 0, 0] + offsets[0, 3, hidden]).min() > 0.3


def test_poses_are_refined_and_a_misfit_stays_plain_far_from_the_origin():
    before, train, held_out = toys.trained()
    far = Similarity(translation=np.array([5e5, 4e6, 100.0]), scale=3.0)
    before = before.transformed(far)
    train, held_out = (scenes.moved(photos, toys.generated()[1], far)[0] for photos in (train, held_out))
    poses = list(toys.POSES)
    poses[1] = poses[1] @ Pivot(np.zeros(3), 1.0).update(np.array([0, 0, np.radians(5), 0.02, 0, 0]))
    repeat, untouched = toys.known_repeat(before, range(5), far, poses), before.map(torch.clone)
    outcome = instanced(before, [repeat], targets(train), 400, FineTuneOptions(template_share=0.6, background_share=1))

    (template,) = outcome.scene.templates
    assert [len(rows) for rows in outcome.replaced[0]] == [len(copy.rows) for copy in repeat.copies[:4]]
    first, second = template.placements[:2]
    assert degrees_between(second @ first.inverse(), toys.POSES[1] @ toys.POSES[0].inverse()) < 2
    # The template may move within its own frame, so only the way from one instance to another is fixed.
    centres = far.apply(np.array([pose.translation for pose in toys.POSES[:2]]))
    assert np.linalg.norm((second @ first.inverse()).apply(centres[0]) - centres[1]) < 0.02  # It starts at 0.06.
    assert scenes.psnr(outcome.scene.expanded(), held_out) > scenes.psnr(before, held_out) - 0.1
    distant = before[
        torch.from_numpy(np.abs(far.inverse().apply(before.means.numpy() + before.origin)[:, :2]).max(axis=1) > 1.5)
    ]
    assert len(distant) > 20 and np.isin(distant.sh, outcome.scene.background.sh).all()
    facts = savings(before, outcome)
    assert facts["bytes_before"] / facts["bytes_after"] == pytest.approx(np.prod(list(facts["factors"].values())))
    assert facts["bytes_before"] > 4 * facts["bytes_after"]
    assert all(map(torch.equal, before.parameters().values(), untouched.parameters().values()))


@pytest.mark.parametrize(("numbers", "steps"), [([], 100), ([0, 1, 2, 3], 1)])
def test_without_a_fit_the_splat_comes_back_as_it_was(numbers, steps):
    before, train, _ = toys.trained()
    outcome = instanced(before, [toys.known_repeat(before, numbers)] if numbers else [], targets(train), steps)
    assert outcome.scene.templates == () and outcome.scene.background is before and outcome.found == len(numbers)


def test_an_instance_that_no_scored_photo_shows_leaves_the_report_valid_json():
    before, repeat = plates([0, 0], [1.0, 1.0])
    template = Template.of(merged(before, repeat, torch.ones(800))[0], toys.POSES[:2])
    rows = [[copy.rows for copy in repeat.copies]]
    predicted = PsnrLosses([[0.1, 0.2]], 0.0, 0.0)
    on_photos = PsnrLosses([[0.3, np.inf]], 0.0, 0.0)
    facts = savings(before, Outcome(InstancedScene(before[:0], (template,)), 2, rows, predicted, on_photos))
    instances = json.loads(json.dumps(facts, allow_nan=False))["templates"][0]["instances"]
    assert [instance["training_psnr_gain"] for instance in instances] == [-0.3, None]


def test_a_scene_of_nothing_but_instances():
    before, train, _ = toys.trained()
    ducks = before[torch.cat([copy.rows for copy in toys.known_repeat(before).copies])]
    course = InstancingCourse(ducks, targets(train), [FINE_TUNE], 100, len(ducks))
    course.share([toys.known_repeat(ducks)])
    assert all(course.advance().loss.isfinite() for _ in range(5))
    assert len(course.scene.background) == 0 < len(course.scene)


def test_the_background_is_merged_only_as_far_as_it_has_gaussians_to_spare():
    before, train, _ = toys.trained()
    lean = merged_down(before.numpy(), 150).to("cpu")
    photos = [replace(photo, rgb=as_bytes(render(lean, photo.camera).image)) for photo in train]
    assert not lean_background(lean, [], photos, seen_in(lean, targets(photos))).merged

    thrice = joined([before.numpy()] * 3).to("cpu")
    thrice.logit_opacities.copy_((1 - (1 - thrice.logit_opacities.sigmoid()) ** (1 / 3)).logit(1e-6))
    background = lean_background(thrice, [], train, seen_in(thrice, targets(train)))
    assert background.merged and len(background.trained) < len(thrice) / 2


def test_a_fixed_sky_is_hidden_from_virtual_views():
    before, train, _ = toys.trained()
    sky = scenes.laid(np.array([[0, 0, -1e3]]), np.full((1, 3), 500), np.ones((1, 3)))
    before = together(before, sky.with_sh_degree(before.sh_degree).to("cpu"))
    course = InstancingCourse(before, targets(train), [FINE_TUNE], 60, len(before), FineTuneOptions(rendered=True))
    course.share([toys.known_repeat(before)])
    fit = course._fit

    def lowest():
        drawn = min(float(each.shapes.values[2].detach().min()) for each in fit._instances(counted=False))
        return drawn, float(fit._scene().background.means[:, 2].min())

    with fit._without_sky():
        assert min(lowest()) > -500
    assert lowest() == (-1e3, -1e3)


@pytest.mark.parametrize("background_share", [0.5, 1])
def test_a_resumed_course_goes_on_exactly(background_share):
    tuning = FineTuneOptions(background_share=background_share)
    before, train, _ = toys.trained()
    whole, resumed = (InstancingCourse(before, targets(train), [FINE_TUNE], 60, len(before), tuning) for _ in range(2))
    whole.share([toys.known_repeat(before)])
    for _ in range(15):
        whole.advance()
    torch.save(whole.state_dict(), stored := io.BytesIO())
    resumed.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    for _ in range(10):
        assert whole.advance().loss == resumed.advance().loss
