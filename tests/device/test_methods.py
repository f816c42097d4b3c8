"""Every method on the simulated GPU: its run and report, the waits and transfers of its steps, and its panel."""

import threading
from collections import Counter
from unittest import mock

import pytest

pytest.importorskip("nerfstudio")

from ns_instgs.templates import joint_fit
from ns_splat import cli
from ns_splat.files.splats import write_splat
from ns_splat.host.trainer import HostLoop
from ns_splat.host.viewer import bare
from ns_splat.training.course import Course
from shared_cuda import KernelError, backends
from tests import scenes
from tests.device.panels import work_the_controls
from tests.device.simulation import simulated_gpu, sites
from tests.host.conftest import free_port, run, train
from tests.instgs import toys
from tests.test_readme import write_inputs

# Each command, and a control that its viewer must have.
RUNS = {
    "splat": ("splat --data PHOTOS --max-num-iterations 120 --budget 800", "Output type"),
    "mcmc": ("splat --data PHOTOS --max-num-iterations 120 --budget 800 --strategy mcmc", "Enable"),
    "reorg": ("reorg --data PHOTOS --splat scene.ply --max-num-iterations 120", "Blending depth"),
    "graphreg": ("graphreg --splats RUN_A RUN_B --max-num-iterations 120 --ablation.nodes keypoints", "Scene graphs"),
    "instgs": ("instgs --data PHOTOS --splat scene.ply --max-num-iterations 160 --masks masks", "Tint by instance"),
    "ground": ("ground --reference SITE --collections front --max-num-iterations 2 --search gdls", "From above"),
}
# A frame waits for the number of its (tile, Gaussian) pairs, and for the instances that are in view.
FRAME_WAITS = ("shared_cuda/backends.py", "shared_cuda/instancing.py")
STAGE_CHANGES = 3  # The steps that may download the scene.
SMALL_BYTES = 2000  # A camera and a few indices.


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_inputs(folder)
    write_splat(scenes.course_for(*toys.generated(), steps=500, budget=2500).run(), folder / "scene.ply")
    return folder


@pytest.fixture
def gpu(inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    monkeypatch.setattr("ns_splat.host.pipeline.load_lpips", lambda _: None)  # It would download AlexNet.
    with simulated_gpu() as places:
        yield places


@pytest.fixture
def steps(gpu, monkeypatch):
    """The events of each step of `ns-train`."""
    recorded = []
    iteration = HostLoop.train_iteration

    def recording(*arguments):
        first = len(gpu.events)
        figures = iteration(*arguments)
        recorded.append(gpu.events[first:])
        return figures

    monkeypatch.setattr(HostLoop, "train_iteration", recording)
    return recorded


def needless(steps, stage_changes=STAGE_CHANGES):
    """The waits and transfers of a run that are more than its frames need.

    Densifying, logging and changing stage may wait, but together they are a minority of a run's steps.
    """
    found = []
    waiting = Counter(site for step in steps for site in sites(step, "wait"))
    for site, count in waiting.items():
        if count > 0.75 * len(steps) and not site.startswith(FRAME_WAITS):
            found.append(f"{site} waits in {count} of {len(steps)} steps")
    if min(sites(step, "wait").total() for step in steps) > len(FRAME_WAITS):
        found.append("every step waits more often than a frame must")
    for kind, most in (("download", stage_changes), ("upload", 0.75 * len(steps))):
        moving = [step for step in steps if sum(event.size for event in step if event.kind == kind) > SMALL_BYTES]
        if len(moving) > most:
            found.append(f"{len(moving)} steps {kind} a large tensor: {sites(moving[-1], kind)}")
    return found


@pytest.mark.parametrize("name", RUNS)
def test_a_method_with_its_report_and_its_panel(name, steps, tmp_path):
    command, control = RUNS[name]
    folder = train(tmp_path, *command.split())
    assert (folder / "report.html").is_file()
    assert control in work_the_controls(folder)
    assert run("ns-eval", "--load-config", folder / "config.yml", "--output-path", tmp_path / "eval.json") == 0
    if name != "ground":  # Its steps are those of Gauss-Newton, which solves on the host.
        assert len(steps) >= 100
        checks = 1 + len(joint_fit._CLEANINGS) if name == "instgs" else 0  # It also reviews and cleans its scene.
        assert needless(steps, STAGE_CHANGES + checks) == []


def test_a_planted_wait_and_a_planted_download_in_the_step_are_caught(steps, tmp_path, monkeypatch):
    step = Course.advance

    def wasteful(course):
        comparison = step(course)
        comparison.loss.item()
        if course.step % 25 == 0:
            course.gaussians.sh.cpu()
        return comparison

    monkeypatch.setattr(Course, "advance", wasteful)
    train(tmp_path, *RUNS["splat"][0].split())
    wait, download = needless(steps)
    assert "test_methods.py" in wait and "steps download" in download


@pytest.mark.parametrize("usable", [True, False])
def test_every_other_command_takes_a_usable_gpu_and_leaves_another_alone(usable, gpu, tmp_path, monkeypatch, capsys):
    if not usable:
        monkeypatch.setattr(backends, "check_backend", mock.Mock(side_effect=KernelError("It disagrees.")))
    first = train(tmp_path / "first", *RUNS["splat"][0].replace("120", "10").split())
    config = ("--load-config", first / "config.yml")
    commands = [
        lambda: train(tmp_path / "resumed", "splat", "--load-dir", first, "--max-num-iterations", 20),
        lambda: run("ns-eval", *config, "--output-path", tmp_path / "eval.json"),
        lambda: run("ns-export", "gaussian-splat", *config, "--output-dir", tmp_path),
        lambda: run("ns-render", "dataset", *config, "--output-path", tmp_path / "renders"),
        lambda: cli.main(["render", str(first), str(tmp_path / "picture.png")]),
        lambda: work_the_controls(first),
        lambda: _view(first / "splat.ply"),
    ]
    for command in commands:
        gpu.events.clear()
        command()
        assert bool(sites(gpu.events, "upload")) == usable
    assert all((tmp_path / name).exists() for name in ("eval.json", "splat.ply", "renders", "picture.png"))
    assert capsys.readouterr().err.count("Using the CPU, as the GPU cannot be used. It disagrees.\n") == (not usable)
    train(tmp_path / "explicit", "splat", "--load-dir", first, "--machine.device-type", "cuda", code=int(not usable))


def _view(path):
    """`ns-splat view`, until it would wait for Ctrl-C."""
    with mock.patch.object(bare, "threading", Lock=threading.Lock), mock.patch.object(bare, "say"):
        cli.main(["view", str(path), "--port", str(free_port())])
