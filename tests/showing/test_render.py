"""`ns-splat render`."""

import re
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image

from ns_splat import cli
from ns_splat.files.splats import write_splat
from ns_splat.render.path_file import write_camera_path
from ns_splat.render.paths import turntable
from ns_splat.scene.overview import Viewpoint
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.showing.exhibits import UP, ball, finished_run, psnr

SIZE = ["--size", scenes.WIDTH, scenes.HEIGHT]


def ns_render(*words):
    cli.main(["render", *map(str, words)])


def frames_of(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def drawn(camera):
    return as_bytes(render(ball().to("cpu"), camera).image)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return finished_run(tmp_path_factory.mktemp("a run"), ball(), scenes.generated()[0])


def test_a_picture_from_a_photo_s_place(run, tmp_path):
    photo = scenes.generated()[0][3]
    ns_render(run, tmp_path / "a.png", "--photo", photo.name, *SIZE)
    assert psnr(np.asarray(Image.open(tmp_path / "a.png")), drawn(photo.camera)) > 50


def test_a_turntable_goes_round_without_nerfstudio_or_ffmpeg(run, tmp_path):
    script = "import sys; from ns_splat.cli import main; main(); assert 'nerfstudio' not in sys.modules"
    words = ["render", run / "splat.ply", tmp_path / "a.mp4", "--up", "z", "--seconds", 1, "--fps", 4, "--size", 65, 49]
    subprocess.run([sys.executable, "-c", script, *map(str, words)], check=True, env={"PATH": ""})
    frames = frames_of(tmp_path / "a.mp4")
    assert [frame.shape for frame in frames] == [(48, 64, 3)] * 4
    facing = np.array([frame[16:32, 24:40, :2].mean(axis=(0, 1)) / 255 - 0.5 for frame in frames])
    assert np.diff(np.unwrap(np.arctan2(facing[:, 1], facing[:, 0]))) == pytest.approx(np.pi / 2, abs=0.3)
    assert all(frame[12, 32, 2] > frame[36, 32, 2] + 50 for frame in frames)  # Blue is up.


def test_a_turntable_turns_back_before_a_wall():
    random = np.random.default_rng(0)
    wall = np.column_stack([np.full(400, -1.5), random.uniform(-8, 8, (400, 2))])
    means = np.vstack([wall, random.uniform(-1, 1, (1200, 3)) * [0.5, 3, 2]])
    sizes = np.repeat([[0.1, 1, 1], [0.04, 0.04, 0.04]], [400, 1200], axis=0)
    place = scenes.laid(means, sizes, np.full((1600, 3), 0.5)).to("cpu")
    eyes = np.array([view.eye for view in turntable(place, Viewpoint(np.array([6.0, 0, 1]), np.zeros(3), UP), 40)])
    assert np.allclose(eyes[0], [6, 0, 1])
    assert eyes[:, 0].min() > -1.5
    assert eyes[:, 1].min() < -3 and eyes[:, 1].max() > 3


def test_a_flight_starts_at_the_first_photo_and_ends_at_the_last(run, tmp_path):
    ns_render(run, tmp_path / "a.webm", "--path", "photos", "--seconds", 9, "--fps", 1, *SIZE)
    photos = scenes.generated()[0]
    nearest = [
        np.argmax([psnr(frame, drawn(photo.camera)) for photo in photos]) for frame in frames_of(tmp_path / "a.webm")
    ]
    assert (nearest[0], nearest[-1]) == (0, len(photos) - 1)
    assert (np.diff(nearest) > 0).all()


def test_a_camera_path_s_frames_keep_their_colours(run, tmp_path):
    cameras = [photo.camera.resized(288, 224) for photo in scenes.generated()[0][:3]]
    write_camera_path(tmp_path / "path.json", cameras, 10)
    ns_render(run, tmp_path / "a.mp4", "--path", tmp_path / "path.json")
    for frame, camera in zip(frames_of(tmp_path / "a.mp4"), cameras, strict=True):
        assert psnr(frame, drawn(camera)) > 35


def site(offset):
    """Grey ground with a red mark on it, and a green one on a tall mast, under a sky. Also the marks' places."""
    ground = np.column_stack([np.indices((41, 21)).reshape(2, -1).T, np.zeros(41 * 21)])
    marks = np.array([[5.0, 4, 0.5], [38, 18, 20]])
    colours = np.vstack([np.full((len(ground), 3), 0.4), [[1, 0, 0], [0, 1, 0], [0, 0, 1]]])
    sizes = np.repeat([0.7, 0.3, 200], [len(ground), 2, 1])[:, None] * np.ones(3)
    splat = scenes.laid(np.vstack([ground, marks, [20, 10, 500]]), sizes, colours)
    return splat.transformed(Similarity(translation=np.array(offset))), marks + offset


def test_a_world_file_puts_the_ground_and_a_mast_s_top_where_they_stand(tmp_path):
    splat, marks = site([512_000.0, 5_403_000, 300])
    write_splat(splat, tmp_path / "site.ply")
    ns_render(tmp_path / "site.ply", tmp_path / "map.png", "--ortho", "--size", 400, 400)
    pixels = np.asarray(Image.open(tmp_path / "map.png")).astype(int)
    x_step, _, _, y_step, x, y = np.loadtxt(tmp_path / "map.pgw")
    for channel, mark in enumerate(marks):
        row, column = np.argwhere(pixels[..., channel] - pixels[..., 2] > 100).mean(axis=0)
        assert np.allclose([x + column * x_step, y + row * y_step], mark[:2], atol=x_step / 3)
    assert pixels[100, 200] == pytest.approx([102, 102, 102, 255], abs=2)
    assert pixels[0, 0, 3] == 0

    write_splat(site([0.0, 0, 0])[0], tmp_path / "site.ply")
    ns_render(tmp_path / "site.ply", tmp_path / "map.png", "--ortho", "--size", 80, 80, "--up", "z", "--below", 0.5)
    assert not (tmp_path / "map.pgw").exists()
    assert np.ptp(np.asarray(Image.open(tmp_path / "map.png"))[..., 1:3], axis=2).max() == 0  # The mast is gone.


def test_a_splat_that_gps_has_placed_gets_a_coordinate_system_and_its_page_does_not(tmp_path):
    write_splat(site([0.0, 0, 0])[0], tmp_path / "site.ply", geodetic_origin=(46.8425, -91.9939, 160.0))
    ns_render(tmp_path / "site.ply", tmp_path / "map.tif", "--ortho", "--size", 80, 80)
    assert np.loadtxt(tmp_path / "map.tfw")[4:] == pytest.approx([-2.6, 22.2], abs=0.5)
    system = (tmp_path / "map.tif.aux.xml").read_text()
    assert re.search(r'latitude_of_origin",46\.8425.*central_meridian",-91\.9939', system)
    cli.main(["convert", str(tmp_path / "site.ply"), str(tmp_path / "site.html")])
    assert "46.84" not in (tmp_path / "site.html").read_text()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("a.gif", "must end in one of"),
        ("a.mp4 --ortho", "must end in one of"),
        ("a.png --seconds 2", "--seconds has no meaning for a picture"),
        ("a.png --size 0 10", "from 2 to"),
        ("a.mp4 --fps nan", "--fps must be above 0"),
        ("a.png --photo none.png", "has no photo none.png"),
        ("a.mp4 --path none.json", "none.json: No such file"),
        ("a.mp4 --path report.json", "lacks 'render_width'"),
        ("missing/a.png", "does not exist"),
        ("capture/images/00.png", "belongs to the run"),
    ],
)
def test_what_cannot_be_rendered_is_refused(run, monkeypatch, capsys, words, said):
    monkeypatch.chdir(run)
    before = sorted(run.rglob("*"))
    with pytest.raises(SystemExit, match="1"):
        ns_render(run, *words.split())
    assert said in capsys.readouterr().err
    assert sorted(run.rglob("*")) == before
