from types import SimpleNamespace
from unittest import mock

import pytest

from ns_splat.scene import frame_rate


def measured(trained, waiting):
    """On a simulated machine, where a frame runs a microsecond for each Gaussian, and waits for its core too."""
    splat, photos, _ = trained
    machine = SimpleNamespace(wall=0.0, running=0.0, ru_nivcsw=0, frames=0)

    def render(gaussians, _):
        machine.frames += 1
        machine.running += 1e-6 * len(gaussians)
        machine.wall += 1e-6 * len(gaussians) + waiting(machine.frames)
        machine.ru_nivcsw += waiting(machine.frames) > 0

    clocks = SimpleNamespace(perf_counter=lambda: machine.wall, thread_time=lambda: machine.running)
    clocks.process_time = clocks.thread_time
    usage = mock.Mock(getrusage=lambda _: SimpleNamespace(**vars(machine)))
    with mock.patch.multiple(frame_rate, render=render, time=clocks, resource=usage):
        return frame_rate.frame_rates({"all": splat[:600], "half": splat[:300]}, [photo.camera for photo in photos])


@pytest.mark.parametrize(
    ("waiting", "busy"),
    [(lambda frame: 1e-3 * (frame % 23 == 1), False), (lambda frame: 0.02 * (frame % 2), True)],
    ids=["a cold start and stalls", "a core that is shared"],
)
def test_other_work_changes_neither_the_rates_nor_their_ratio(trained, caplog, waiting, busy):
    with caplog.at_level("INFO"):
        assert measured(trained, waiting) == pytest.approx({"all": 1e6 / 600, "half": 1e6 / 300})
    assert ("one core alone" in caplog.text) == busy
