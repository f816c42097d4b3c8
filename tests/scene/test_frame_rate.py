from types import SimpleNamespace
from unittest import mock

import pytest

from ns_splat.scene import frame_rate


def test_a_cold_start_stalls_and_a_machine_that_slows_down_leave_the_ratio(trained):
    """On a simulated clock, where a frame costs a microsecond for each Gaussian."""
    splat, photos, _ = trained
    clock = SimpleNamespace(now=0.0, frames=0)

    def render(gaussians, _):
        clock.frames += 1
        stalled = clock.frames == 1 or clock.frames % 11 == 0
        clock.now += 1e-6 * len(gaussians) * (3 if clock.frames > 40 else 1) + stalled

    with mock.patch.multiple(frame_rate, render=render, time=SimpleNamespace(perf_counter=lambda: clock.now)):
        rates = frame_rate.frame_rates({"all": splat[:600], "half": splat[:300]}, [photo.camera for photo in photos])
    assert rates == pytest.approx({"all": 1e6 / 1800, "half": 1e6 / 900})
