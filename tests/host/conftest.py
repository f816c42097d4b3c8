import importlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests import scenes

SCRIPTS = {"ns-train": "train", "ns-eval": "eval", "ns-render": "render", "ns-export": "exporter"}


def run(command, *arguments):
    """A host command's own entry point in this process, which saves importing the host each time. The exit code."""
    script = importlib.import_module(f"nerfstudio.scripts.{SCRIPTS[command]}")
    from nerfstudio.utils import writer

    with mock.patch.object(sys, "argv", [command, *map(str, arguments)]):
        try:
            script.entrypoint()
        except SystemExit as stop:
            return stop.code
        finally:
            writer.EVENT_WRITERS.clear()
    return 0


def start(command, *arguments, **options):
    """The installed command, as a process."""
    words = [Path(sys.executable).parent / command, *map(str, arguments)]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def flags(folder, method="splat"):
    """The run's folder, and the flags that put it there."""
    return folder / "e" / method / "t", ["--output-dir", folder, "--experiment-name", "e", "--timestamp", "t"]


def train(folder, method, *arguments, code=0):
    result, placed = flags(folder, method)
    assert run("ns-train", method, *placed, "--vis", "tensorboard", *arguments) == code
    return result


def report(folder):
    return json.loads((folder / "report.json").read_text())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="package", autouse=True)
def no_downloads(tmp_path_factory):
    """LPIPS finds no cached weights, and its download ends at a closed port of this machine."""
    pytest.importorskip("nerfstudio")
    settings = {"https_proxy": f"http://127.0.0.1:{free_port()}", "TORCH_HOME": str(tmp_path_factory.mktemp("torch"))}
    with mock.patch.dict(os.environ, settings):
        yield


@pytest.fixture(scope="package")
def capture(tmp_path_factory):
    return scenes.write_capture(tmp_path_factory.mktemp("capture") / "balls [b] <i>", *scenes.generated())


@pytest.fixture(scope="package")
def splat_run(tmp_path_factory, capture):
    folder = tmp_path_factory.mktemp("splat")
    return train(folder, "splat", "--data", capture, "--max-num-iterations", 250, "--budget", 1200)


@pytest.fixture(scope="package")
def reorg_run(tmp_path_factory, splat_run):
    return train(tmp_path_factory.mktemp("reorg"), "reorg", "--splat", splat_run, "--max-num-iterations", 600)


@pytest.fixture(params=["splat_run", "reorg_run"])
def any_run(request):
    return request.getfixturevalue(request.param)
