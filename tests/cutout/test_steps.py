import cv2
import numpy as np
import pytest
import torch

from ns_splat.cutout.focus import focus_of
from ns_splat.cutout.matting import matte, matted
from ns_splat.cutout.options import CutOutOptions, SearchOptions
from ns_splat.cutout.search import search
from ns_splat.cutout.subject import NoSubject, Subject, circled_point
from ns_splat.job.store import RunStore
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity

SEARCH = SearchOptions(views=12)


def ring(degrees=360, outwards=False):
    turns = np.radians(np.linspace(0, degrees, 12, endpoint=False))
    eyes = np.column_stack([2 * np.cos(turns), 2 * np.sin(turns), 0.9 + 0 * turns])
    return [Camera.looking_at(eye, 2 * eye if outwards else (0, 0, 0.25), (0, 0, 1), 190, 200, 150) for eye in eyes]


def dots(*parts):
    """Small opaque Gaussians at the points of the parts, and the part that each belongs to."""
    means = torch.from_numpy(np.vstack(parts)).float()
    wxyz = torch.tensor([1.0, 0, 0, 0]).repeat(len(means), 1)
    logits = torch.full((len(means),), 3.0)
    gaussians = Gaussians(means, torch.full_like(means, -4.0), wxyz, logits, torch.zeros(len(means), 3, 1))
    return gaussians, np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def square(half, height):
    return np.mgrid[-half:half:0.025, -half:half:0.025, height : height + 1].reshape(3, -1).T


def ball(centre, radius):
    directions = np.random.default_rng(0).normal(size=(4000, 3))
    return centre + radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def test_the_focus_ignores_a_stray_photo_and_a_distant_origin():
    far = Similarity(translation=np.array([4e6, 5e5, 300]))
    cameras = [camera.transformed(far) for camera in (*ring(), ring(outwards=True)[1], ring(40)[0])]
    cameras.append(Camera.looking_at(far.apply([2, 0, 1]), far.apply([2, 3, 1]), (0, 0, 1), 190, 200, 150))
    np.testing.assert_allclose(focus_of(cameras), far.apply([0, 0, 0.25]), atol=0.02)


@pytest.mark.parametrize(("cameras", "said"), [(ring(outwards=True), "many directions"), (ring(20), "one side")])
def test_photos_that_circle_nothing_are_refused_with_advice(cameras, said):
    with pytest.raises(NoSubject, match=f"{said}.*Walk around"):
        circled_point(cameras, CutOutOptions())


def test_the_guess_has_both_of_a_pair_and_neither_their_table_nor_a_bystander():
    pair = np.vstack([ball([x, 0, 0.17], 0.17) for x in (-0.25, 0.25)])
    scene, parts = dots(pair, square(1.0, 0), square(2.0, -0.5), ball([0.75, 0.75, 0.12], 0.12))
    guess = search(scene, ring(), focus_of(ring()), SEARCH)
    chosen = (guess.chosen(scene) & guess.near(scene, 0.2)).numpy()
    upper = (parts == 0) & (scene.means[:, 2] > 0.15).numpy()
    assert chosen[upper].mean() > 0.9 and chosen[parts == 1].mean() < 0.02 and not chosen[parts > 1].any()


@pytest.mark.parametrize("things", [[], [ball([0.8, 0, 0.2], 0.2)]])
def test_a_floor_with_nothing_at_the_focus_has_no_subject(things):
    assert search(dots(square(2.0, 0), *things)[0], ring(), focus_of(ring()), SEARCH) is None


def test_a_matte_finds_the_edge_and_keeps_none_of_the_background_s_colour():
    distances = np.hypot(*(np.mgrid[:80, :80] - 40)).astype(np.float32)
    true_alpha = (20.5 - distances).clip(0, 1)
    picture = np.dstack([0.8 * true_alpha, 1 - true_alpha, 0.2 + 0 * true_alpha])
    too_large = cv2.GaussianBlur((distances < 21.5).astype(np.float32), (0, 0), 1)
    colours, alpha = matte(picture, too_large, 1.5)
    assert np.abs(alpha - true_alpha).sum() < 0.15 * np.abs(too_large - true_alpha).sum()
    assert (colours[..., 1] * alpha).max() < 0.1


def test_what_hides_the_subject_is_masked_and_not_called_empty():
    camera = ring()[0]
    scene, parts = dots(ball([0, 0, 0.25], 0.3), ball([1, 0, 0.575], 0.04))
    subject = Subject(scene, torch.from_numpy(parts == 0).float(), 1.0)
    photo = matted(Photo("a", camera, np.full((150, 200, 3), 128, np.uint8)), subject, CutOutOptions())
    assert not photo.mask[75, 100] and photo.mask[75, 119] and photo.alpha[75, 119] == 255 and photo.alpha[75, 150] == 0


def test_a_run_keeps_its_posed_capture_beside_the_cut_outs(tmp_path):
    (tmp_path / "views").mkdir()  # An earlier run's.
    (tmp_path / "splat.ply").touch()
    store = RunStore(tmp_path)
    capture, views = store.unused("capture"), store.unused("views")
    capture.mkdir()
    views.mkdir()
    store.claim((), views)
    assert capture.is_dir() and views.is_dir() and not (tmp_path / "views").exists()
