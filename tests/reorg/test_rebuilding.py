import io
from dataclasses import replace

import torch

from ns_reorg import plan
from ns_reorg.guard import predicted_gain
from ns_reorg.method import ReorgJob
from ns_reorg.options import ReorgOptions
from ns_splat.training.course import Course
from ns_splat.training.targets import Targets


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


def test_the_papers_method_gets_the_steps_that_its_rates_are_made_for(monkeypatch):
    monkeypatch.setattr(ReorgJob, "_imitates", False)
    job = ReorgJob(ReorgOptions(splat="a.ply", paper=True, rounds=2))
    assert job.default_steps(plan.stages(2, paper=True), 1000) == 30_000
