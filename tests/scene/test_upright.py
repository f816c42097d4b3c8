import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_splat.scene import upright, view_selection
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.overview import overview
from ns_splat.scene.similarity import Similarity


def box(sides, count=1500):
    """A floor at z = 0 and four walls, of small round Gaussians."""
    points, faces = np.random.default_rng(0).random((count, 3)), np.arange(count) % 6
    points[np.arange(count), faces % 3] = np.isin(faces, (3, 4))
    points *= sides
    rest = [np.full((count, 3), -4), np.tile([1, 0, 0, 0], (count, 1)), np.ones(count), np.zeros((count, 3, 1))]
    return Gaussians(*(np.float32(array) for array in [points, *rest])).to("cpu")


@pytest.mark.parametrize("seed", range(4))
def test_a_room_without_cameras_is_upright_in_any_frame(seed):
    turn = Rotation.random(random_state=seed).as_matrix()
    room = box([6, 5, 2]).transformed(Similarity(turn, np.array([5.0, -3, 1]), 10.0 ** (seed - 2)))
    ups = upright.ups_of_shape(room)
    assert ups[0] @ turn[:, 2] > 0.99
    assert np.allclose(np.abs(np.stack(ups) @ turn).sum(axis=0), 2, atol=0.3) and np.allclose(sum(ups), 0)


def test_a_tall_object_keeps_the_up_that_most_files_have():
    statue = box([1, 1.2, 4]).transformed(Similarity(Rotation.from_euler("x", 90, degrees=True).as_matrix()))
    assert upright.ups_of_shape(statue)[0] @ [0, -1, 0] > 0.99


def test_photos_decide_and_chosen_views_do_not():
    room, photo = box([6, 5, 2]), Camera.looking_at([3, 9, 1], [3, 0, 1], [1, 0, 0], 300.0, 512, 384)
    chosen = Camera.looking_at(
        [3, 9, 1], [3, 0, 1], [-1, 0, 0], view_selection.FOCAL, view_selection.WIDTH, view_selection.HEIGHT
    )
    assert upright.up_of(room, [photo, chosen, chosen])[0] > 0.99
    assert upright.up_of(room, [chosen.resized(256, 192)])[2] > 0.99


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("sides", [[0, 0, 0], [1, 0, 0], [1, 1, 1]])
def test_a_few_gaussians_get_an_up_and_a_view_that_shows_them(count, sides):
    few = box(sides, count)
    camera = overview(few, upright.ups_of_shape(few)[0]).camera(160, 120)
    assert camera.sees(few.means.numpy()).any()


@pytest.mark.parametrize(
    ("headings", "pitch"), [((0, 20, 40), -35), ((0, 90, 180, 270), 20), ((0, 0, 0, 180, 180), -89.9)]
)
def test_up_by_photos_ignores_their_pitch(headings, pitch):
    sights = Rotation.from_euler("yz", [(-pitch, heading) for heading in headings], degrees=True).apply([1, 0, 0])
    cameras = [Camera.looking_at([0, 0, 0], sight, [0, 0, 1], 50, 64, 48) for sight in sights]
    assert np.degrees(np.arccos(upright.up_of_cameras(cameras)[2])) < 5
