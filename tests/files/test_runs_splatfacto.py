"""Runs written with the host's own config classes, dataparsers and scheduler, their tensors tagged as a GPU's."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import yaml
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.engine.schedulers import ExponentialDecaySchedulerConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.models.splatfacto import SH2RGB, SplatfactoModel, SplatfactoModelConfig
from nerfstudio.pipelines.base_pipeline import VanillaPipelineConfig
from scipy.spatial.transform import Rotation

from ns_splat.files.captures import read_capture
from ns_splat.files.captures.host_frames import HOST_FROM_COLMAP
from ns_splat.files.runs import load_splat
from tests.files.capture_builders import (
    assert_refused,
    count_refusals,
    scattered_cameras,
    write_colmap,
    write_transforms,
)

CHECKPOINT = "nerfstudio_models/step-000029999.ckpt"
CAMERAS = scattered_cameras(6)


def save_checkpoint(run, parameters, **more):
    optimiser = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    scheduler = ExponentialDecaySchedulerConfig(lr_final=1e-5).setup().get_scheduler(optimiser, 1e-3)
    state = {f"_model.gauss_params.{name}": tensor for name, tensor in parameters.items()}
    (run / CHECKPOINT).parent.mkdir(exist_ok=True)
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save({"pipeline": state, "schedulers": {"means": scheduler.state_dict()}, **more}, run / CHECKPOINT)


def write_run(folder, parser=None, **model):
    """Trains nothing: puts a Gaussian on each camera, with its axes. Returns the run's folder and the parameters."""
    parser = parser or NerfstudioDataParserConfig()
    parser.data, parser.downscale_factor, parser.eval_mode = folder / "room", 1, "all"
    outputs = parser.setup().get_dataparser_outputs("train")
    parser.data = Path()
    pipeline = VanillaPipelineConfig(
        datamanager=FullImageDatamanagerConfig(data=Path("room"), dataparser=parser),
        model=SplatfactoModelConfig(**model),
    )
    run = folder / "outputs/room/splatfacto/2025-01-01_120000"
    outputs.save_dataparser_transform(run / "dataparser_transforms.json")
    (run / "config.yml").write_text(yaml.dump(TrainerConfig(method_name="splatfacto", pipeline=pipeline)))

    poses = outputs.cameras.camera_to_worlds
    count, generator = len(poses), torch.Generator().manual_seed(0)
    xyzw = Rotation.from_matrix(poses[:, :, :3].numpy() * [1, -1, -1]).as_quat()
    parameters = {
        "means": poses[:, :, 3].clone(),
        "scales": torch.dist(poses[0, :, 3], poses[1, :, 3]).log().repeat(count, 3),
        "quats": torch.tensor(np.roll(xyzw, 1, axis=1), dtype=torch.float32),
        "opacities": torch.randn(count, 1, generator=generator),
        "features_dc": torch.randn(count, 3, generator=generator),
        "features_rest": torch.randn(count, (pipeline.model.sh_degree + 1) ** 2 - 1, 3, generator=generator),
    }
    save_checkpoint(run, parameters)
    return run, parameters


def assert_on_the_cameras(gaussians, cameras):
    np.testing.assert_allclose(gaussians.means, [camera.centre for camera in cameras], atol=1e-4)
    axes = Rotation.from_quat(np.roll(gaussians.wxyz, -1, axis=1)).as_matrix()
    np.testing.assert_allclose(axes, [camera.camera_from_world.rotation.T for camera in cameras], atol=1e-4)
    gap = np.linalg.norm(cameras[0].centre - cameras[1].centre)
    np.testing.assert_allclose(np.exp(gaussians.log_scales), gap, rtol=1e-4)


@pytest.fixture
def room(tmp_path):
    return write_transforms(tmp_path / "room", CAMERAS).parent


@pytest.mark.parametrize(
    ("parser", "with_model", "keys"),
    [
        (NerfstudioDataParserConfig(), False, {}),
        (NerfstudioDataParserConfig(orientation_method="vertical", scale_factor=0.3), False, {"applied_scale": 2}),
        (NerfstudioDataParserConfig(), True, {"applied_transform": HOST_FROM_COLMAP.matrix[:3].tolist()}),
        (NerfstudioDataParserConfig(), True, {}),
        (ColmapDataParserConfig(), True, None),
        (ColmapDataParserConfig(), True, {"applied_transform": HOST_FROM_COLMAP.matrix[:3].tolist()}),
    ],
    ids=["plain", "other settings", "processed", "processed long ago", "colmap", "colmap beside transforms"],
)
def test_gaussians_come_back_in_the_frame_of_their_capture(tmp_path, parser, with_model, keys):
    if with_model:
        write_colmap(tmp_path / "room", CAMERAS, place="colmap/sparse/0")
    if keys is not None:
        write_transforms(tmp_path / "room", [camera.transformed(HOST_FROM_COLMAP) for camera in CAMERAS], **keys)
    run, _ = write_run(tmp_path, parser)
    for path in (run, run / "config.yml"):
        source = load_splat(path)
        assert source.foreign_split and not source.gaussians.antialiased
        assert_on_the_cameras(source.gaussians, [shot.camera for shot in read_capture(source.capture).shots])


def test_colours_opacities_and_mode(tmp_path, room):
    from gsplat.cuda._torch_impl import _spherical_harmonics

    run, stored = write_run(tmp_path, rasterize_mode="antialiased")
    gaussians = load_splat(run).gaussians.to("cpu")
    assert gaussians.antialiased and torch.equal(gaussians.logit_opacities, stored["opacities"][:, 0])
    sh = torch.cat([stored["features_dc"][:, None], stored["features_rest"]], dim=1)
    before = _spherical_harmonics(3, stored["means"] - stored["means"].roll(1, 0), sh)
    after = _spherical_harmonics(3, gaussians.means - gaussians.means.roll(1, 0), gaussians.sh.transpose(1, 2))
    torch.testing.assert_close(after, before, atol=1e-4, rtol=0)


def test_degree_zero_colours_go_through_a_sigmoid(tmp_path, room):
    run, stored = write_run(tmp_path, sh_degree=0)
    model = SimpleNamespace(config=SimpleNamespace(sh_degree=0), features_dc=stored["features_dc"])
    torch.testing.assert_close(
        SH2RGB(load_splat(run).gaussians.to("cpu").sh[:, :, 0]), SplatfactoModel.colors.fget(model)
    )


def test_the_latest_checkpoint_is_read_and_its_broken_rows_dropped(tmp_path, room, caplog):
    run, stored = write_run(tmp_path)
    stored["means"][5] = torch.nan
    save_checkpoint(run, stored)
    for stray in ("nerfstudio_models/step-000002000.ckpt", "nerfstudio_models/notes.txt", "splat.ply"):
        (run / stray).write_text("not this")
    assert_on_the_cameras(load_splat(run).gaussians, CAMERAS[:5])
    assert "dropped 1 of 6" in caplog.text


def test_a_run_outlives_its_capture(tmp_path, room, caplog):
    run, _ = write_run(tmp_path)
    shutil.rmtree(room)
    source = load_splat(run)
    assert source.capture is None and "no longer" in caplog.text
    assert_on_the_cameras(source.gaussians, CAMERAS)


def test_nothing_in_a_run_is_executed(tmp_path, room):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    run, stored = write_run(tmp_path)
    with (run / "config.yml").open("a") as config:
        config.write(yaml.dump({"extra": MakesAFolder()}))
    assert len(load_splat(run).gaussians) == 6
    save_checkpoint(run, stored, extra=MakesAFolder())
    assert_refused(lambda: load_splat(run), CHECKPOINT, "running its code")
    assert not (tmp_path / "executed").exists()


def test_what_is_lacking_is_named(tmp_path, room):
    run, stored = write_run(tmp_path)
    save_checkpoint(run, stored | {"means": torch.zeros(1, 3).expand(10**10, 3)})
    assert_refused(lambda: load_splat(run), CHECKPOINT, "larger than the file")
    save_checkpoint(run, {"means": stored["means"]})
    assert_refused(lambda: load_splat(run), CHECKPOINT, "does not hold")
    (run / "dataparser_transforms.json").unlink()
    assert_refused(lambda: load_splat(run), "dataparser_transforms.json")
    (run / CHECKPOINT).unlink()
    assert_refused(lambda: load_splat(run), "no checkpoint")
    nerf = TrainerConfig(method_name="nerfacto", pipeline=VanillaPipelineConfig(model=ModelConfig()))
    (run / "config.yml").write_text(yaml.dump(nerf))
    assert_refused(lambda: load_splat(run), "nerfacto", "no Gaussians")


@pytest.mark.parametrize("name", ["config.yml", "dataparser_transforms.json", CHECKPOINT])
def test_damage_ends_in_a_clear_error(tmp_path, room, name):
    run, _ = write_run(tmp_path)
    assert count_refusals(run / name, lambda: load_splat(run), run) >= 20
