from types import SimpleNamespace

import numpy as np
import pycolmap
import pytest
from scipy.spatial.transform import Rotation

from ns_splat.align.distances import degrees_between
from ns_splat.files.captures.matching import match
from ns_splat.sfm.adjusting import polish, relocalise, reprojection_error
from ns_splat.sfm.georeference import fit_to_gps, local_positions
from ns_splat.sfm.models import quiet_pycolmap
from ns_splat.sfm.options import GpsOptions, SfmOptions
from ns_splat.sfm.pairs import choose_pairs
from ns_splat.sfm.photos import PlainPhoto
from ns_splat.sfm.verification import disagreements
from ns_splat.sfm.vocabulary import Indexed, learn_words, match_by_words
from ns_splat.vision.keypoints import keypoints
from tests.ground.rooms import Room, any_frame


def fitted(places, noise, seed, tilt=0.0, spoil=lambda fixes: None):
    """The fit of a model in any frame, and its error in degrees. The photos' own up is off by `tilt` degrees."""
    true = any_frame(seed)
    fixes = places + np.random.default_rng(seed).normal(0, noise, places.shape)
    spoil(fixes)
    up = true.rotation.T @ Rotation.from_euler("x", tilt, degrees=True).apply([0, 0, 1])
    fit = fit_to_gps(true.inverse().apply(places), fixes, up, GpsOptions())
    return fit, fit and degrees_between(fit.local_from_model, true)


STREET = np.linspace([0, 0, 0], [120, 50, 0], 40)
FLIGHT = np.array([[x, y, 40.0] for x in range(0, 160, 32) for y in range(0, 120, 30)])


@pytest.mark.parametrize("seed", range(3))
def test_fixes_along_a_street_take_the_roll_from_the_photos(seed):
    fit, degrees = fitted(STREET, [3, 3, 8], seed)
    assert (
        degrees < 2 and not fit.exact and fit.local_from_model.scale == pytest.approx(any_frame(seed).scale, rel=0.04)
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_flight_overrules_the_photos_up_and_its_bad_fixes(seed):
    def spoil(fixes):
        fixes[:6] += [300, -40, 20]
        fixes[7] = np.nan

    fit, degrees = fitted(FLIGHT, 0.3, seed, tilt=80, spoil=spoil)
    assert degrees < 1 and fit.inliers.tolist() == [6, *range(8, 20)]


def test_rough_fixes_of_a_flight_overrule_only_an_up_that_they_clearly_contradict():
    assert not fitted(FLIGHT, 2.0, 0, tilt=2)[0].exact
    assert fitted(FLIGHT, 2.0, 0, tilt=90)[1] < 3


def test_fixes_without_altitude_still_give_scale_and_north():
    assert fitted(FLIGHT, 0.3, 0, spoil=lambda fixes: fixes[:, 2].fill(np.nan))[1] < 1


@pytest.mark.parametrize(
    ("places", "noise"), [(FLIGHT / 80, 3.0), (FLIGHT / 80, 0.0), (0 * FLIGHT, 0.0), (FLIGHT[:3], 0.1)]
)
def test_fixes_that_tell_no_scale_are_not_used(places, noise):
    assert fitted(places, noise, 0)[0] is None


def test_a_degree_is_as_long_as_the_ellipsoid_says():
    fixes = [(45.0, 7.0, 100.0), (45.0, 7.0, 100.0), (45.0, 7.0, 100.0), (45.001, 7.001, 103.0), None]
    positions, origin = local_positions([PlainPhoto("", 1, 1, fix=fix) for fix in fixes])
    assert origin.tolist() == [45, 7, 100] and np.isnan(positions[4]).all()
    np.testing.assert_allclose(positions[3], [78.85, 111.13, 3], atol=0.02)


def test_strong_matches_between_opposite_sides_of_a_building_are_found_out():
    headings = np.linspace(0, 360, 40, endpoint=False)
    # Behind a tree, at photo 15, only neighbours match.
    walk = [(a, a + gap) for gap in (1, 2, 3) for a in range(40 - gap) if gap == 1 or not a < 15 < a + gap]
    loop = [(0, 39), (0, 38)]
    false = [(a, b) for a in range(5) for b in range(20, 25)]
    turns = [headings[b] - headings[a] - 180 * ((a, b) in false) for a, b in walk + loop + false]
    turns[10] += 60  # One wall gives a wrong rotation.
    inliers = np.array([40] * len(walk + loop) + [500] * len(false))
    rotations = Rotation.from_euler("y", np.array(turns)[:, None], degrees=True)
    degrees = disagreements(walk + loop + false, rotations, inliers, SfmOptions())
    assert np.flatnonzero(degrees > 1).tolist() == [10, *range(len(walk + loop), len(degrees))]


def test_pairs_are_few_and_close_loops_by_look_and_by_gps():
    random = np.random.default_rng(0)
    descriptors = list(random.random((200, 60, 128)).astype(np.float16))
    descriptors[150] = descriptors[7]
    positions = np.full((200, 3), np.nan)
    positions[[20, 120]] = 0
    words = learn_words(descriptors, 0)
    embeddings = np.stack([Indexed.of(each, words).embedding for each in descriptors])
    pairs = choose_pairs(embeddings, positions, SfmOptions())
    assert {(7, 150), (20, 120), (198, 199)} <= set(pairs) and len(pairs) <= 10 * 200


def test_matching_by_words_finds_what_comparing_all_descriptors_finds():
    found = [keypoints(photo.rgb, 0) for photo in Room().walk(35, 2, stride=0.4)]
    descriptors = [each.descriptors.astype(np.float16) for each in found]
    words = learn_words(descriptors, 0)
    first, second, blank = (Indexed.of(each, words) for each in (*descriptors, descriptors[0][:0]))
    quick = set(map(tuple, match_by_words(first, second).tolist()))
    exact = set(map(tuple, match(*found).tolist()))
    assert len(exact) > 50 and len(quick & exact) > 0.85 * len(quick | exact)
    assert len(match_by_words(first, blank)) == len(match_by_words(blank, second)) == 0


def test_polishing_lowers_the_error_and_prints_nothing(capfd):
    with quiet_pycolmap():
        model = pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions(num_rigs=1, num_frames_per_rig=5))
        pycolmap.synthesize_noise(pycolmap.SyntheticNoiseOptions(point3D_stddev=0.02), model)
        before = reprojection_error(model)
        polish(model, SfmOptions())
    assert reprojection_error(model) < before / 10 and not capfd.readouterr().err


def test_a_misplaced_photo_is_posed_again_from_its_matches():
    pycolmap.set_random_seed(0)
    model = pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions(num_rigs=1, num_frames_per_rig=5))
    keypoints_of = {
        number: {each.point3D_id: at for at, each in enumerate(image.points2D) if each.has_point3D()}
        for number, image in model.images.items()
    }
    geometries = {}
    for other in range(2, 6):
        rows = [(at, keypoints_of[other][point]) for point, at in keypoints_of[1].items()]
        geometries[0, other - 1] = SimpleNamespace(inlier_matches=np.array(rows))
    image = model.image(1)
    centre = image.projection_center()
    image.frame.rig_from_world = model.image(2).cam_from_world()
    for at in list(keypoints_of[1].values())[20:]:
        model.delete_observation(1, at)
    relocalise(model, geometries, SfmOptions())
    np.testing.assert_allclose(image.projection_center(), centre, atol=1e-3)
    assert image.num_points3D == len(keypoints_of[1])
