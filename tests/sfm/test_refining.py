"""Cameras that are only roughly right."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import ns_splat
from ns_splat.errors import InputError
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.files.runs import load_splat
from ns_splat.scene.photo import Points
from ns_splat.scene.similarity import Similarity
from ns_splat.sfm.copying import copy_capture
from ns_splat.sfm.refining import adjusted
from tests.files.capture_builders import ECEF
from tests.files.test_capture_checking import corner, edited  # noqa: F401


def shaken(shots, degrees=0.5):
    random = np.random.default_rng(0)
    turns = Rotation.from_rotvec(random.normal(0, degrees / 3**0.5, (len(shots), 3)), degrees=True).as_matrix()
    poses = [
        Similarity(turn, random.normal(0, 0.01, 3)) @ shot.camera.camera_from_world
        for turn, shot in zip(turns, shots, strict=True)
    ]
    return [replace(shot, camera=shot.lens.pinhole(pose)) for shot, pose in zip(shots, poses, strict=True)]


def shifts(shots, true, points):
    """For each shot, by how many pixels it shows the points elsewhere than the true one does."""
    found = []
    for shot, original in zip(shots, true, strict=True):
        seen = points[original.camera.sees(points)]
        found.append(np.median(np.linalg.norm(shot.camera.project(seen)[0] - original.camera.project(seen)[0], axis=1)))
    return np.array(found)


def test_sound_cameras_stay(corner):  # noqa: F811
    assert adjusted(edited(corner).shots) is None


@pytest.mark.parametrize("moved", [Similarity(), Similarity(translation=ECEF)])
def test_one_rough_pose_returns_to_the_others_frame(corner, moved):  # noqa: F811
    true = edited(corner, lambda matrix: moved.matrix @ matrix).shots
    points = moved.apply(corner[1])
    rough = [*true[:2], shaken(true, 1.0)[2], *true[3:]]
    assert shifts(rough, true, points).max() > 1.5
    assert shifts(adjusted(rough), true, points).max() < 0.3


def test_real_poses_return_to_the_frame_of_the_points(data):
    capture = read_capture(data / "fountain")
    true = capture.shots[:6]
    rough = shaken(true, 0.3)
    assert np.median(shifts(rough, true, capture.points.positions)) > 2
    assert shifts(adjusted(rough, capture.points), true, capture.points.positions).max() < 0.4


def test_a_distortion_that_the_photos_lack_is_removed(corner):  # noqa: F811
    lens = adjusted(edited(corner, k1=0.15).shots)[0].lens
    corner_ray = np.array([[0.45, 0.33]])
    assert np.linalg.norm(lens.project(corner_ray) - edited(corner).shots[0].lens.project(corner_ray)) < 2


def test_photos_that_each_state_a_lens_get_one_correction(corner):  # noqa: F811
    shots = edited(corner, k1=0.15).shots
    own = [replace(shot, lens=replace(shot.lens, fx=220 + index / 100)) for index, shot in enumerate(shots)]
    (lens,) = {shot.lens for shot in adjusted(own)}
    corner_ray = np.array([[0.45, 0.33]])
    assert np.linalg.norm(lens.project(corner_ray) - edited(corner).shots[0].lens.project(corner_ray)) < 2


def test_vignetting_and_tone_curves_are_undone(data, tmp_path):
    capture = read_capture(data / "hall/part_a")
    capture = replace(capture, shots=capture.shots[:6])
    clean = load_photos(capture.shots, 10**6)
    rows, columns = np.indices((320, 480))
    falloff = 1 - 0.4 * (np.hypot(rows - 159.5, columns - 239.5) / 288) ** 2
    shots = []
    for shot, photo, power in zip(capture.shots, clean, [0.85, 1.15, 1, 1.1, 0.9, 1], strict=True):
        pixels = 255 * (photo.rgb / 255 * falloff[..., None]) ** power
        Image.fromarray(pixels.round().astype(np.uint8)).save(tmp_path / shot.name, quality=98)
        shots.append(replace(shot, path=tmp_path / shot.name))
    copy_capture(replace(capture, shots=tuple(adjusted(shots))), tmp_path / "copy")

    def unevenness(shots):
        """Of each photo's ratio to the clean one, which a gain alone would leave the same everywhere."""
        pairs = zip(load_photos(shots, 10**6), clean, strict=True)
        return np.mean([np.log((a.rgb + 1.0) / (b.rgb + 1.0))[b.rgb > 40].std() for a, b in pairs])

    assert unevenness(read_capture(tmp_path / "copy").shots) < unevenness(shots) / 3


def test_a_copy_keeps_masks_split_and_points_and_stays_in_its_folder(corner, tmp_path):  # noqa: F811
    mask = tmp_path / "dynamic_mask_00.png"
    Image.fromarray(np.pad(np.full((90, 240), 255, np.uint8), ((0, 90), (0, 0)))).save(mask)
    capture = edited(corner)
    shots = [replace(shot, held_out=index == 4) for index, shot in enumerate(capture.shots)]
    shots[0] = replace(shots[0], mask=mask, name="../../outside.png")
    points = Points(corner[1], np.zeros(corner[1].shape, np.uint8))
    copy_capture(replace(capture, shots=tuple(shots), points=points), tmp_path / "copy")
    copy = read_capture(tmp_path / "copy")
    assert {path.name for path in tmp_path.iterdir()} == {"copy", mask.name}
    assert copy.split(8)[1] == [copy.shots[4]]
    assert len(copy.points.positions) == len(corner[1])
    assert (load_photos(copy.shots[:1], 10**6)[0].mask == load_photos(shots[:1], 10**6)[0].mask).all()


@pytest.fixture
def rough(corner, tmp_path):  # noqa: F811
    """The options of a brief run on a capture with one rough pose, seed points, and a photo that its split omits."""
    folder = shutil.copytree(corner[0], tmp_path / "in")
    content = json.loads((folder / "transforms.json").read_text())
    turn = Similarity(Rotation.from_euler("x", 0.5, degrees=True).as_matrix()).matrix
    content["frames"][2]["transform_matrix"] = (content["frames"][2]["transform_matrix"] @ turn).tolist()
    names = [frame["file_path"] for frame in content["frames"]]
    content |= {"test_filenames": names[:1], "train_filenames": names[1:5]}
    (folder / "transforms.json").write_text(json.dumps(content))
    return {"data": folder, "output_dir": tmp_path / "runs", "max_num_iterations": 2, "budget": "500"}


def test_a_run_trains_on_the_refined_cameras_and_hands_them_on(corner, rough):  # noqa: F811
    result = ns_splat.run(**rough)
    run = result.folder
    assert load_splat(run).capture == run / "capture"
    assert shifts(read_capture(run / "capture").shots, edited(corner).shots[:5], corner[1]).max() < 0.3
    assert result.report["left_out_photos"] == ["05.png"] and result.report["held_out_photos"] == ["00.png"]
    assert not (ns_splat.run(**rough, keep_cameras=True).folder / "capture").exists()


def test_a_refined_run_resumes_when_it_is_told_that_the_capture_has_moved(rough, tmp_path):
    run = ns_splat.run(**rough).folder
    moved = rough["data"].rename(tmp_path / "moved")
    resumed = ns_splat.run(load_dir=run, data=moved, max_num_iterations=4, output_dir=tmp_path)
    assert resumed.report["splat_capture"] == "capture" and resumed.report["left_out_photos"] == ["05.png"]


def test_the_seed_points_of_a_rough_capture_are_not_overwritten(corner, rough):  # noqa: F811
    seeds = rough["data"] / "sparse_pc.ply"
    header = f"ply\nformat ascii 1.0\nelement vertex {len(corner[1])}\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz") + "end_header"
    np.savetxt(seeds, corner[1], header=header, comments="")
    with pytest.raises(InputError, match="inputs are never overwritten"):
        ns_splat.run(**rough, output=seeds)
