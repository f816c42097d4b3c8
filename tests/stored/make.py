"""Stores tiny runs of the installed version: `python -m tests.stored.make VERSION`. Keep those of earlier ones."""

import os
import signal
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from ns_graphreg.parts import Part
from ns_instgs.finding import Copy, Repeat
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.blocks import together
from ns_splat.scene.photo import Photo, Points
from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.graphreg import yard
from tests.host.conftest import run
from tests.stored.archive import HERE, pack

FRAME = Similarity(Rotation.from_euler("zx", [0.7, 0.2]).as_matrix(), np.array([1.0, -2, 0.5]), 1.5)
STEPS = 60


@contextmanager
def ctrl_c_at(last):
    from nerfstudio.engine.trainer import Trainer

    def after_step(_, step):
        if step == last:
            os.kill(os.getpid(), signal.SIGINT)

    with mock.patch.object(Trainer, "_update_viewer_state", after_step):
        yield


def store(root, method, *flags, cut_at=STEPS // 2):
    common = [method, "--output-dir", root, "--experiment-name", "runs", "--vis", "tensorboard", *flags]
    common += ["--max-num-iterations", STEPS]
    assert run("ns-train", *common, "--timestamp", "finished") == 0
    with ctrl_c_at(cut_at):
        assert run("ns-train", *common, "--timestamp", "cut-off") == 130
    return root / "runs" / method / "finished"


def with_twins(gaussians):
    """The splat with its middle a second time, further up, and what a search should say of that."""
    rows = gaussians.means.norm(dim=1).argsort()[:24]
    up = Similarity(translation=np.array([0.0, 0.0, 0.05]))
    copies = [Copy(rows, Similarity()), Copy(len(gaussians) + torch.arange(len(rows)), up)]
    return together(gaussians, gaussians[rows].transformed(up)), [Repeat(copies, "ball")]


def make(root):
    photos, points = scenes.generated()
    photos = [Photo(each.name, each.camera.resized(36, 28), each.rgb[::2, ::2] // 64 * 85) for each in photos[::2]]
    points = Points(points.positions[::8], points.rgb[::8])
    capture = scenes.write_capture(root / "capture", photos, points)
    plain = store(root, "splat", "--data", capture, "--budget", 100, "--pipeline.model.sh-degree", 1)
    small = ["--pipeline.model.sh-degree", 0]
    store(root, "reorg", "--splat", plain, "--budget", "80%", *small)

    splat = read_splat(plain / "splat.ply").to("cpu").with_sh_degree(0)
    twins, repeats = with_twins(splat)
    write_splat(twins, root / "twins.ply")
    with mock.patch("ns_instgs.finding.find_repeats", lambda *_: repeats):
        store(root, "instgs", "--splat", root / "twins.ply", "--data", capture, *small)

    moved, moved_points = scenes.moved(photos[:4], points, FRAME)
    other = yard.write_run(root / "other", Part(splat.transformed(FRAME), moved[1:], moved[:1]))
    matrix = FRAME.inverse().matrix.tolist()
    (root / "start.json").write_text(f'{{"world_from_source": {{"other": {matrix}}}}}')
    flags = ["--start", root / "start.json", "--ablation.nodes", "keypoints", *small]
    store(root, "graphreg", "--splats", plain, other, *flags)

    collections = [scenes.write_capture(root / "front", photos[:4], points)]
    collections.append(scenes.write_capture(root / "side", moved[:3], moved_points))
    flags = ["--budget", 100, "--search", "patches", *small]
    with mock.patch("ns_ground.findings._PIXELS", 1000):  # The panel's thumbnails would be most of the archive.
        store(root, "ground", "--collections", *collections, *flags, cut_at=STEPS - 3)

    for path in [*root.rglob("events.*"), *root.rglob("report.html")]:
        path.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NS_SPLAT_CACHE"] = f"{scratch}/cache"
        make(root := Path(scratch, "stored").resolve())
        pack(root, HERE / f"{sys.argv[1]}.tar.xz")
