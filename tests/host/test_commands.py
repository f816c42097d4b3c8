"""nerfstudio's other commands on our runs."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from ns_splat.files.splats import read_splat
from tests import scenes
from tests.host.conftest import report, run, train

HELD_OUT = scenes.split(scenes.generated()[0])[1]
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="nerfstudio's camera paths need ffmpeg")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evaluate(folder, *arguments):
    assert run("ns-eval", "--load-config", folder / "config.yml", *arguments) == 0
    with open("output.json") as file:
        return json.load(file)["results"]


def psnr(path, photo):
    return -10 * np.log10(np.mean((np.asarray(Image.open(path))[..., :3] / 255 - photo.rgb / 255) ** 2))


def test_eval_agrees_with_the_report(any_run, tmp_path):
    results, scores = evaluate(any_run, "--render-output-path", "pictures"), report(any_run)["scores"]["held_out"]
    assert results["psnr"] == pytest.approx(scores["result"]["psnr"], abs=1e-3)
    assert results["ssim"] == pytest.approx(scores["result"]["ssim"], abs=1e-4)
    assert results["fps"] > 0
    assert "lpips" not in results
    assert len(list((tmp_path / "pictures").iterdir())) == 3
    if "input" in scores:
        assert results["psnr_gain"] == pytest.approx(results["psnr"] - scores["input"]["psnr"], abs=1e-3)


def test_eval_reports_lpips_where_its_weights_are_cached(splat_run, tmp_path, monkeypatch):
    from torchvision.models import AlexNet, AlexNet_Weights

    weights = AlexNet().state_dict()  # Random ones. The classifier, which LPIPS does not use, is stored as one zero.
    weights |= {name: torch.zeros(1).expand(value.shape) for name, value in weights.items() if "classifier" in name}
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(weights, tmp_path / "hub/checkpoints" / AlexNet_Weights.DEFAULT.url.rpartition("/")[2])
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    assert 0 < evaluate(splat_run)["lpips"] < 1


def test_render_dataset_shows_the_held_out_photos(any_run):
    assert run("ns-render", "dataset", "--load-config", any_run / "config.yml", "--image-format", "png") == 0
    for photo in HELD_OUT:
        assert psnr(f"renders/test/rgb/{photo.name}", photo) > 25


@needs_ffmpeg
def test_a_camera_path_is_in_the_capture_s_frame(any_run, tmp_path, capture):
    frame = json.loads((capture / "transforms.json").read_text())["frames"][8]
    fov = np.degrees(2 * np.arctan(frame["h"] / 2 / frame["fl_y"]))
    stops = [{"camera_to_world": np.ravel(frame["transform_matrix"]).tolist(), "fov": fov, "aspect": 1}]
    path = {"camera_path": stops, "render_height": frame["h"], "render_width": frame["w"], "seconds": 1}
    (tmp_path / "camera_path.json").write_text(json.dumps(path))
    arguments = ["--output-format", "images", "--image-format", "png", "--rendered-output-names", "rgba"]
    assert run("ns-render", "camera-path", "--load-config", any_run / "config.yml", *arguments) == 0
    assert psnr("renders/output/00000.png", HELD_OUT[1]) > 25


@needs_ffmpeg
@pytest.mark.parametrize("path", ["interpolate", "spiral"])
def test_videos(splat_run, tmp_path, path):
    assert run("ns-render", path, "--load-config", splat_run / "config.yml") == 0
    assert (tmp_path / "renders/output.mp4").stat().st_size > 2000


def test_export_is_the_run_s_splat(any_run, tmp_path):
    assert run("ns-export", "gaussian-splat", "--load-config", any_run / "config.yml", "--output-dir", tmp_path) == 0
    exported, ours = read_splat(tmp_path / "splat.ply"), read_splat(any_run / "splat.ply")
    for found, expected in zip(
        exported.parameters().values(), ours[ours.logit_opacities >= -5.5373].parameters().values(), strict=True
    ):
        assert np.array_equal(found, expected)


def test_a_run_whose_capture_is_gone_still_exports(tmp_path, capture, capsys):
    copy = shutil.copytree(capture, tmp_path / "copy")
    arguments = ["--max-num-iterations", 5, "--budget", 500, "--holdout", 0, "--pipeline.model.sh-degree", 0]
    config = train(tmp_path, "splat", "--data", "copy", *arguments) / "config.yml"
    assert run("ns-eval", "--load-config", config) == 1
    assert "--holdout 0" in capsys.readouterr().err
    shutil.rmtree(copy)
    assert run("ns-eval", "--load-config", config) == 1
    assert "copy: no such" in capsys.readouterr().err
    assert run("ns-export", "gaussian-splat", "--load-config", config, "--output-dir", tmp_path) == 0
    assert read_splat(tmp_path / "splat.ply").sh_degree == 0
