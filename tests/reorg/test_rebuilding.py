import io
from dataclasses import replace

import pytest
import torch

from ns_reorg import plan
from ns_reorg.guard import predicted_gain
from ns_reorg.rebuilding import REBUILD, RebuildingFit, step_factors
from ns_splat.training.course import Course
from ns_splat.training.fit import Fit
from ns_splat.training.targets import Targets


def test_a_position_moves_in_proportion_to_the_two_longest_axes(trained):
    gaussians, train, _ = trained
    three = replace(gaussians[:3], log_scales=torch.tensor([[1.0, 1, 1], [1e-6, 1, 4], [0.5, 0.1, 0.5]]).log())
    assert step_factors(three).flatten().tolist() == pytest.approx([1, 2, 0.5], rel=1e-4)
    moves = []
    for kind in (Fit, RebuildingFit):
        fit = kind(gaussians.map(torch.clone), Targets(train, gaussians.means.device, 0), REBUILD, len(gaussians))
        fit.step(0, 0.0, 0.001)
        moves.append(fit.gaussians.means - gaussians.means)
    assert moves[0].abs().max() > 1e-3
    assert torch.allclose(moves[1], step_factors(gaussians) * moves[0], atol=1e-5)


def test_a_rebuild_resumes_exactly(trained):
    gaussians, train, _ = trained

    def course_from(start):
        return Course(start, Targets(train, start.means.device, 0), plan.stages(photos=train), 100, len(gaussians))

    whole = course_from(gaussians)
    for _ in range(32):
        whole.advance()
    stored = io.BytesIO()
    torch.save(whole.state_dict(), stored)
    stored.seek(0)
    resumed = course_from(whole.gaussians.map(torch.clone))
    resumed.load_state_dict(torch.load(stored, weights_only=False))
    assert torch.equal(resumed.run().means, whole.run().means)


def test_the_guard_sees_damage_and_falls_back_on_a_lone_photo(trained):
    gaussians, train, _ = trained
    damaged = replace(gaussians, log_scales=gaussians.log_scales + 0.7)
    gain = predicted_gain(gaussians, damaged, train)
    assert gain.decibels < -3 * gain.uncertainty < 0
    assert "new views" in gain.where
    alone = predicted_gain(gaussians, damaged, train[:1])
    assert alone.decibels < 0
    assert "training photos" in alone.where
