"""Small captures on disk. COLMAP models are written by pycolmap."""

import json

import numpy as np
import pycolmap
import pytest
from PIL import Image

from ns_splat.errors import InputError
from ns_splat.scene.camera import Camera

ECEF = np.array([4_201_152.8, 168_331.8, 4_780_461.6])


def scattered_cameras(count=5, seed=0, scale=1.0, offset=0.0):
    rng = np.random.default_rng(seed)
    up = rng.normal(size=3)
    eyes = rng.normal(size=(count, 3)) * 3
    return [Camera.looking_at(eye * scale + offset, np.ones(3) * scale + offset, up, 50, 64, 48) for eye in eyes]


def save_photo(path, size=(64, 48), pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.new("RGB", size, "teal") if pixels is None else Image.fromarray(pixels)).save(path, **options)


def write_transforms(folder, cameras, names=None, **keys):
    """Returns the file. A key given as None is left out."""
    names = names or [f"images/{index:02}.png" for index in range(len(cameras))]
    frames = []
    for name, camera in zip(names, cameras, strict=True):
        save_photo(folder / name, (camera.width, camera.height))
        matrix = camera.camera_from_world.inverse().matrix * [1, -1, -1, 1]
        frames.append({"file_path": name, "transform_matrix": matrix.tolist()})
    first = cameras[0]
    content = {"fl_x": first.fx, "fl_y": first.fy, "cx": first.cx, "cy": first.cy, "w": first.width, "h": first.height}
    content = {key: value for key, value in (content | keys).items() if value is not None}
    (folder / "transforms.json").write_text(json.dumps(content | {"frames": frames}))
    return folder / "transforms.json"


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def write_colmap(folder, cameras, names=None, place="sparse/0", text=False, lens=None, points=((1.0, 2.0, 3.0),)):
    """Returns the model's folder. `lens` is a model's name and its parameters. Only the first image has points."""
    names = names or [f"{index:02}.png" for index in range(len(cameras))]
    reconstruction = pycolmap.Reconstruction()
    for number, (name, camera) in enumerate(zip(names, cameras, strict=True), 1):
        model, params = lens or ("PINHOLE", [camera.fx, camera.fy, camera.cx, camera.cy])
        size = {"width": camera.width, "height": camera.height}
        reconstruction.add_camera_with_trivial_rig(
            pycolmap.Camera(model=model, params=params, camera_id=number, **size)
        )
        keypoints = np.full((len(points) if number == 1 else 0, 2), 7.5)
        image = pycolmap.Image(name=name, keypoints=keypoints, camera_id=number, image_id=number)
        reconstruction.add_image_with_trivial_frame(image, pycolmap.Rigid3d(camera.camera_from_world.matrix[:3]))
        save_photo(folder / "images" / name, (camera.width, camera.height))
    for index, point in enumerate(points):
        track = pycolmap.Track([pycolmap.TrackElement(1, index)])
        reconstruction.add_point3D(np.array(point), track, np.array([10, 20, 30], np.uint8))
    (folder / place).mkdir(parents=True, exist_ok=True)
    (reconstruction.write_text if text else reconstruction.write_binary)(folder / place)
    return folder / place


def assert_same_cameras(capture, cameras, tolerance=1e-9):
    for shot, camera in zip(capture.shots, cameras, strict=True):
        found = shot.camera
        np.testing.assert_allclose(found.centre, camera.centre, rtol=0, atol=tolerance)
        np.testing.assert_allclose(found.camera_from_world.rotation, camera.camera_from_world.rotation, atol=1e-9)
        intrinsics = [[each.fx, each.fy, each.cx, each.cy, each.width, each.height] for each in (found, camera)]
        np.testing.assert_allclose(*intrinsics)


def assert_refused(call, *words):
    with pytest.raises(InputError) as refusal:
        call()
    assert "\n" not in str(refusal.value)
    for word in words:
        assert str(word) in str(refusal.value)


def damaged_copies(content, count=60, seed=0):
    """Alternately cut short and with a few bytes changed."""
    rng = np.random.default_rng(seed)
    for _ in range(count // 2):
        yield content[: rng.integers(len(content))]
        altered = np.frombuffer(content, np.uint8).copy()
        altered[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        yield altered.tobytes()


def count_refusals(file, read, folder):
    """Reads damaged copies of `file`. Each must be read, or refused in a line that names something in `folder`."""
    refusals = 0
    for content in damaged_copies(file.read_bytes()):
        file.write_bytes(content)
        try:
            read()
        except InputError as error:
            assert str(folder) in str(error) and "\n" not in str(error)
            refusals += 1
    return refusals
