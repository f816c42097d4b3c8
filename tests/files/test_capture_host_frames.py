"""The host's own dataparsers are the oracle."""

import numpy as np
import pytest
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from ns_splat.files.captures import host_frames, read_capture
from ns_splat.files.captures.host_frames import EARLY_HOST_FROM_COLMAP, HOST_FROM_COLMAP
from ns_splat.scene.camera import Camera
from tests.files.capture_builders import scattered_cameras, write_colmap, write_transforms


def parse(config, folder):
    return config(data=folder, downscale_factor=1).setup().get_dataparser_outputs("train")


def assert_a_frame_fits(folder, outputs):
    capture = read_capture(folder)
    names = [path.name for path in outputs.image_filenames]
    in_host = dict(zip(names, outputs.cameras.camera_to_worlds.numpy() * [1, -1, -1, 1], strict=True))

    def error(capture_from_host):
        cameras = {shot.name: shot.camera.transformed(capture_from_host.inverse()) for shot in capture.shots}
        poses = {name: camera.camera_from_world.inverse().matrix[:3] for name, camera in cameras.items()}
        return max(np.abs(poses[name] - in_host[name]).max() for name in poses.keys() & in_host.keys())

    assert sum(error(frame) < 1e-4 for frame in host_frames(capture)) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("keys", [{}, {"orientation_override": "none"}, {"applied_scale": 3.0}])
def test_the_nerfstudio_parser(tmp_path, seed, keys):
    write_transforms(tmp_path, scattered_cameras(12, seed), **keys)
    assert_a_frame_fits(tmp_path, parse(NerfstudioDataParserConfig, tmp_path))


@pytest.mark.parametrize("up", [1, -1])
def test_cameras_that_are_exactly_level(tmp_path, up):
    write_transforms(tmp_path, [Camera.looking_at([x, 0, 0], [0, 3, 0], [0, 0, up], 50, 64, 48) for x in range(4)])
    assert_a_frame_fits(tmp_path, parse(NerfstudioDataParserConfig, tmp_path))


@pytest.mark.parametrize("seed", range(3))
def test_the_colmap_parser(tmp_path, seed):
    write_colmap(tmp_path, scattered_cameras(12, seed), place="colmap/sparse/0")
    assert_a_frame_fits(tmp_path, parse(ColmapDataParserConfig, tmp_path))


@pytest.mark.parametrize("applied", [HOST_FROM_COLMAP, EARLY_HOST_FROM_COLMAP])
@pytest.mark.parametrize("config", [NerfstudioDataParserConfig, ColmapDataParserConfig])
def test_a_processed_folder_under_either_parser(tmp_path, config, applied):
    cameras = scattered_cameras(12)
    model = write_colmap(tmp_path, cameras, place="colmap/sparse/0")
    turned = [camera.transformed(applied) for camera in cameras]
    write_transforms(tmp_path, turned, applied_transform=applied.matrix[:3].tolist())
    outputs = parse(config, tmp_path)
    assert_a_frame_fits(tmp_path, outputs)
    assert_a_frame_fits(model, outputs)
    np.testing.assert_allclose(host_frames(read_capture(tmp_path))[-1].matrix, applied.matrix, atol=1e-12)


def test_photos_deleted_since_training(tmp_path):
    write_transforms(tmp_path, scattered_cameras(12))
    outputs = parse(NerfstudioDataParserConfig, tmp_path)
    (tmp_path / "images/03.png").unlink()
    assert_a_frame_fits(tmp_path, outputs)


def test_a_real_capture(data):
    assert_a_frame_fits(data / "office/part_a", parse(NerfstudioDataParserConfig, data / "office/part_a"))
