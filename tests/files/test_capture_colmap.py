import logging
import shutil
import struct
import unicodedata

import numpy as np
import pycolmap
import pytest

from ns_splat.files.captures import colmap_models, read_capture
from tests.files.capture_builders import (
    ECEF,
    assert_refused,
    assert_same_cameras,
    count_refusals,
    save_photo,
    scattered_cameras,
    write_colmap,
)

both_storages = pytest.mark.parametrize("text", [False, True], ids=["binary", "text"])


def assert_agrees_with_pycolmap(capture, reconstruction):
    images = sorted(reconstruction.images.values(), key=lambda image: image.name)
    assert [shot.name for shot in capture.shots] == [image.name for image in images]
    for shot, image in zip(capture.shots, images, strict=True):
        np.testing.assert_allclose(shot.camera.camera_from_world.matrix[:3], image.cam_from_world().matrix(), atol=1e-9)
        ray = np.array([0.1, -0.2, 1])
        np.testing.assert_allclose(shot.lens.project(ray[:2]), image.camera.img_from_cam(ray))
    expected = sorted((*point.xyz, *point.color) for point in reconstruction.points3D.values())
    found = sorted(map(tuple, np.hstack([capture.points.positions, capture.points.rgb])))
    np.testing.assert_allclose(found, expected)


@both_storages
@pytest.mark.parametrize("place", ["sparse/0", "sparse", "colmap/sparse/0", ".", "sparse/3"])
def test_a_model_is_found_without_a_flag(tmp_path, place, text):
    cameras = scattered_cameras()
    model = write_colmap(tmp_path, cameras, place=place, text=text)
    for path in (tmp_path, model):
        capture = read_capture(path)
        assert_same_cameras(capture, cameras)
        assert capture.points.positions.tolist() == [[1, 2, 3]]
        assert capture.points.rgb.tolist() == [[10, 20, 30]]


@both_storages
def test_rigs_and_frames_agree_with_pycolmap(tmp_path, text):
    pycolmap.set_random_seed(0)
    options = pycolmap.SyntheticDatasetOptions(num_rigs=2, num_cameras_per_rig=2, num_frames_per_rig=2, num_points3D=20)
    reconstruction = pycolmap.synthesize_dataset(options)
    (reconstruction.write_text if text else reconstruction.write_binary)(tmp_path)
    for image in reconstruction.images.values():
        save_photo(tmp_path / "images" / image.name, (image.camera.width, image.camera.height))
    assert_agrees_with_pycolmap(read_capture(tmp_path), reconstruction)


def test_a_real_model_agrees_with_pycolmap(data):
    assert_agrees_with_pycolmap(read_capture(data / "fountain"), pycolmap.Reconstruction(data / "fountain/sparse/0"))


@both_storages
def test_every_name_is_kept(tmp_path, text):
    names = ["IMG 1 (copy 2).JPG", "café à l'été.png", "left/0.jpg", "right/0.jpg", "two  spaces [red].png"]
    cameras = scattered_cameras()
    write_colmap(tmp_path, cameras[::-1], names[::-1], text=text)
    capture = read_capture(tmp_path)
    assert [shot.name for shot in capture.shots] == names
    assert_same_cameras(capture, cameras)


def test_names_survive_a_move_between_systems(tmp_path):
    model = write_colmap(tmp_path, scattered_cameras(3), ["a.jpg", "left/b.png", "é.png"], text=True)
    (tmp_path / "images/a.jpg").rename(tmp_path / "images/a.JPG")
    (tmp_path / "images/é.png").rename(tmp_path / "images" / unicodedata.normalize("NFD", "é.png"))
    for file in model.iterdir():
        file.write_text(file.read_text("utf-8").replace("left/", "left\\"), "utf-8-sig", newline="\r\n")
    assert [shot.name for shot in read_capture(tmp_path).shots] == ["a.jpg", "left/b.png", "é.png"]


def test_a_hand_written_model_may_lack_blank_lines_rigs_and_points(tmp_path):
    (tmp_path / "cameras.txt").write_text("1 SIMPLE_PINHOLE 64 48 50 32 24\n")
    (tmp_path / "images.txt").write_text("1 1 0 0 0 0 0 0 1 a.png\n2 1 0 0 0 1 0 0 1 b c d.png\n")
    for name in ("a.png", "b c d.png"):
        save_photo(tmp_path / name)
    capture = read_capture(tmp_path)
    assert [shot.camera.centre[0] for shot in capture.shots] == [0, -1]
    assert capture.points is None


def test_the_largest_model_is_taken_and_the_others_stay_apart(tmp_path, caplog):
    small, large = scattered_cameras(2, seed=1), scattered_cameras(4, seed=2)
    models = [write_colmap(tmp_path, small, place="sparse/0"), write_colmap(tmp_path, large, place="sparse/1")]
    with caplog.at_level(logging.INFO):
        assert_same_cameras(read_capture(tmp_path), large)
    assert "largest of 2" in caplog.text and str(models[1]) in caplog.text
    assert colmap_models(tmp_path) == models
    assert_same_cameras(read_capture(models[0]), small)


def test_intrinsics_are_scaled_to_each_photo(tmp_path):
    cameras = [camera.resized(401 + 100 * index, 303) for index, camera in enumerate(scattered_cameras(3))]
    write_colmap(tmp_path, cameras)
    shutil.rmtree(tmp_path / "images")
    smaller = [camera.resized(camera.width // 4, camera.height // 4) for camera in cameras]
    for index, camera in enumerate(smaller):
        save_photo(tmp_path / f"images_4/{index:02}.png", (camera.width, camera.height))
    assert_same_cameras(read_capture(tmp_path), smaller)


@both_storages
@pytest.mark.parametrize(("scale", "offset", "tolerance"), [(1, ECEF, 1e-7), (1e-4, 0, 1e-15)])
def test_coordinates_keep_their_precision(tmp_path, scale, offset, tolerance, text):
    cameras, point = scattered_cameras(scale=scale, offset=offset), np.array([0.1, 0.2, 0.3]) * scale + offset
    write_colmap(tmp_path, cameras, text=text, points=[point])
    capture = read_capture(tmp_path)
    assert_same_cameras(capture, cameras, tolerance)
    assert np.array_equal(capture.points.positions, [point])


@both_storages
def test_a_panorama_is_refused_by_its_model(tmp_path, text):
    write_colmap(tmp_path, scattered_cameras(), lens=("EQUIRECTANGULAR", [64, 48]), text=text)
    assert_refused(lambda: read_capture(tmp_path), "cameras.", "EQUIRECTANGULAR")


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_every_truncation_and_a_wild_count_are_refused(tmp_path, name):
    file = write_colmap(tmp_path, scattered_cameras(2)) / name
    whole = file.read_bytes()
    for content in [*(whole[:size] for size in range(len(whole))), struct.pack("<Q", 1 << 60) + whole[8:]]:
        file.write_bytes(content)
        assert_refused(lambda: read_capture(tmp_path), file)


@both_storages
@pytest.mark.parametrize("name", ["cameras", "images", "points3D"])
def test_damage_ends_in_a_clear_error(tmp_path, name, text):
    model = write_colmap(tmp_path, scattered_cameras(3), text=text, lens=("RADIAL", [50, 32, 24, 0.1, 0.01]))
    assert count_refusals(model / f"{name}.{'txt' if text else 'bin'}", lambda: read_capture(tmp_path), tmp_path) > 0


def test_missing_parts_are_named(tmp_path):
    assert_refused(lambda: read_capture(tmp_path / "nowhere"), "nowhere", "no such")
    assert_refused(lambda: read_capture(tmp_path), tmp_path, "no cameras")
    model = write_colmap(tmp_path, scattered_cameras())
    shutil.rmtree(tmp_path / "images")
    assert_refused(lambda: read_capture(tmp_path), model, "none of its 5 photos")
    (model / "images.bin").unlink()
    assert_refused(lambda: read_capture(tmp_path), model / "images.bin")


def test_one_bad_camera_is_left_out_by_name(tmp_path, caplog):
    file = write_colmap(tmp_path, scattered_cameras(), text=True) / "cameras.txt"
    file.write_text(file.read_text().replace("3 PINHOLE 64 48 50", "3 PINHOLE 64 48 -nan(ind)"))
    assert [shot.name for shot in read_capture(tmp_path).shots] == ["00.png", "01.png", "03.png", "04.png"]
    assert "02.png is left out" in caplog.text


def test_a_list_of_test_photos_is_the_split(tmp_path):
    (write_colmap(tmp_path, scattered_cameras()) / "test.txt").write_bytes(b"01.png\r\n03.png\r\n\r\n")
    assert [shot.name for shot in read_capture(tmp_path).split(8)[1]] == ["01.png", "03.png"]
