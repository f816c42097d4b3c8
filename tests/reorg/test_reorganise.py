import math

import numpy as np
import pytest
import torch

from benchmarks import reorg_paper
from ns_reorg import plan
from ns_reorg.reorganise import reorganise
from ns_reorg.sampling import sample_centres
from ns_reorg.shrinking import merged_down
from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.shapes import axes
from ns_splat.scene.similarity import Similarity
from ns_splat.training.course import Course
from ns_splat.training.targets import Targets
from tests.scenes import generated, psnr, write_capture


@pytest.fixture
def three(device):
    """Far apart: a small opaque Gaussian, a large faint and turned one, and an invisible one."""
    return Gaussians(
        torch.tensor([[0.0, 0, 0], [100, 0, 0], [200, 0, 0]]),
        torch.tensor([[0.1, 0.1, 0.1], [3, 1, 0.2], [1, 1, 1]]).log(),
        torch.tensor([[1.0, 0, 0, 0], [2, 1, -1, 0.5], [1, 0, 0, 0]]),
        torch.tensor([0.9, 0.3, 1e-9]).logit(),
        torch.arange(36.0).reshape(3, 3, 4),
        np.array([1e6, 0, 0]),
        antialiased=True,
    ).to(device)


def test_gaussians_are_drawn_by_opacity_alone_and_sampled_in_their_own_shape(three):
    centres = reorganise(three, 40_000).means
    large = centres[centres[:, 0] > 50]
    assert len(large) / 40_000 == pytest.approx(0.25, abs=0.01)
    assert large[:, 0].max() < 150
    assert torch.allclose(large.T.cov(), axes(three)[1] @ axes(three)[1].T, atol=0.3)


def test_shapes_come_from_twenty_neighbours_and_colours_from_the_nearest_old_centre(three):
    new = reorganise(three, 500)
    centres = new.means.double()
    offsets = centres[torch.cdist(centres, centres).argsort(dim=1)[:, 1:21]] - centres[:, None]
    assert torch.allclose((axes(new) @ axes(new).mT).double(), offsets.mT @ offsets / 20, rtol=1e-3, atol=1e-5)
    assert torch.equal(new.sh, three.sh[(new.means[:, 0] > 50).long()])
    assert torch.allclose(new.logit_opacities.cpu(), torch.tensor(math.log(1 / 99)))
    assert new.antialiased
    assert np.array_equal(new.origin, three.origin)


def test_the_count_stays_and_a_seed_gives_one_result(three):
    assert len(reorganise(three)) == 3
    assert torch.equal(reorganise(three, 50, seed=1).means, reorganise(three, 50, seed=1).means)
    assert not torch.equal(reorganise(three, 50, seed=1).means, reorganise(three, 50, seed=2).means)
    assert reorganise(three[:1]).log_scales.isfinite().all()


def test_a_weight_of_zero_is_never_drawn(three):
    weights = torch.tensor([0.0, 1, 0], device=three.means.device)
    assert (sample_centres(three, weights, 1000, torch.Generator())[:, 0] - 100).abs().max() < 30


@pytest.mark.parametrize("rounds", [0, 1, 2])
def test_fine_tuning_beats_the_input_on_held_out_views(device, trained, rounds):
    gaussians, train, held_out = trained
    result = Course(gaussians, Targets(train, device, 0), plan.stages(rounds), 600, 1200).run()
    assert len(result) == 1200
    assert psnr(result, held_out) > psnr(gaussians, held_out)


@pytest.mark.parametrize("share", [1, 2])
def test_what_the_photos_do_not_show_is_kept(device, trained, share):
    gaussians, train, _ = trained
    room = gaussians[:400].transformed(Similarity(translation=np.array([0, 0, 60.0])))
    budget = 1600 // share
    result = Course(together(gaussians, room), Targets(train, device, 0), plan.stages(2), 200, budget).run()
    kept = result[result.means[:, 2] > 40]
    assert len(result) == budget
    assert len(kept) >= 0.9 * 400 / share
    assert torch.cdist(kept.means.double(), room.means.double()).amin(dim=1).max() < 1e-4


def test_the_papers_method_starts_faint_and_recovers(device, trained):
    gaussians, train, held_out = trained
    course = Course(gaussians, Targets(train, device, 0), plan.stages(paper=True), 400, 900)
    course.advance()
    assert len(course.gaussians) == 900
    assert course.gaussians.logit_opacities.sigmoid().median() < 0.02
    assert len(course.run()) == 900
    assert psnr(course.gaussians, held_out) > 20


def test_the_papers_benchmark_runs_every_variant(tmp_path, capsys):
    capture = write_capture(tmp_path / "balls", *generated())
    rows = tuple(f"{name}:4" for name in reorg_paper.VARIANTS)
    reorg_paper.main(rows, capture, pixels=2000, budget=200, input_steps=8, runs=tmp_path)
    printed = [line.split("|")[1].strip() for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    assert printed == ["Splat", "input", *reorg_paper.VARIANTS]


def test_merging_spares_what_the_photos_show(trained):
    gaussians, train, held_out = trained
    both = together(gaussians, gaussians.transformed(Similarity(translation=np.array([0, 0, 6.0]))))
    assert psnr(merged_down(both, 1000, train), held_out) > psnr(merged_down(both, 1000), held_out) + 1
