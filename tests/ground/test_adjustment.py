from dataclasses import replace

import numpy as np
import pycolmap
import pytest
from PIL import Image

from ns_ground.collection import read_collections
from ns_ground.correspondences import crossings, unit
from ns_ground.export import export
from ns_ground.features.meta_image import describe
from ns_ground.grounding import ground
from ns_ground.optimisation.bundle_adjustment import TINY, bundle_adjust
from ns_ground.options import AdjustmentOptions, Options
from ns_ground.report import fill_report
from ns_ground.shots import moved
from ns_ground.tracks import read_tracks
from ns_ground.verification.mirror import fits_better_mirrored
from ns_splat.align.distances import degrees_between
from ns_splat.align.gauss_newton import Pivot
from ns_splat.files.captures import read_capture
from ns_splat.files.captures.tracks import Tracks
from ns_splat.report import Report
from ns_splat.scene.similarity import Similarity
from tests.ground.rooms import DISTANCE, Room, any_frame, moved_by
from tests.ground.test_files import write_model

TRUE = any_frame(1)
QUICK = {"options": Options("gdls"), "rounds": 1}


def worst(shots, photos):
    """Degrees, and the position error as a share of the distance to the walls."""
    pairs = [(shot.camera, photo.camera) for shot, photo in zip(shots, photos, strict=True)]
    degrees = max(degrees_between(ours.camera_from_world, true.camera_from_world) for ours, true in pairs)
    return np.array([degrees, max(np.linalg.norm(ours.centre - true.centre) for ours, true in pairs) / DISTANCE])


def test_rays_through_a_point_cross_there():
    points, origins, others = np.random.default_rng(0).normal(size=(3, 50, 3))
    np.testing.assert_allclose(crossings(origins, unit(points - origins), others, unit(points - others)), points)


@pytest.mark.parametrize("offset", [0.0, 5e6])
def test_control_points_in_two_photos_bring_all_poses_and_lenses_back(tmp_path, offset):
    write_model(tmp_path, 0)
    world = Similarity(translation=np.full(3, offset))
    capture = read_capture(tmp_path)
    true = moved(capture.shots, world)
    tracks = read_tracks(capture).transformed(world)
    control = Tracks(tracks.points, {shot.name: tracks.observations[shot.name] for shot in true[:2]})
    random = np.random.default_rng(0)
    rough = []
    for shot in true:
        (shot,) = moved([shot], Pivot(world.translation, 1.0).update(0.02 * random.normal(size=6)))
        rough.append(replace(shot, lens=replace(shot.lens, fx=1.1 * shot.lens.fx, fy=1.1 * shot.lens.fy)))
    found, _ = bundle_adjust(rough, tracks, control, TINY, AdjustmentOptions(converged=1e-12))
    assert (worst(rough, true) > 0.01).all() and (worst(found, true) < 1e-3).all()
    np.testing.assert_allclose([shot.lens.fx for shot in found], [shot.lens.fx for shot in true], rtol=1e-4)
    held, _ = bundle_adjust(rough, tracks, control, TINY, AdjustmentOptions(), fixed={rough[0].name})
    assert held[0] is rough[0]


def test_a_collection_that_bends_is_adjusted_and_a_sound_one_keeps_its_cameras(reference, collect, tmp_path):
    photos = Room().walk(20, 6)
    steps = [np.array([0, 0, 0.004 * (index - 2.5) ** 2 * (-1) ** index, 0, 0, 0, 0]) for index in range(6)]
    drifting = [replace(p, camera=p.camera.transformed(moved_by(s))) for p, s in zip(photos, steps, strict=True)]
    collections = [collect("bent", drifting, TRUE), collect("sound", Room().walk(35, stride=0.5), any_frame(2))]
    few = replace(reference, options=replace(reference.options, photos=(4, 4)))  # The other two have to follow.
    bent, sound = ground(few, collections, **QUICK)
    assert bent.evidence.adjusted and sound.collection is collections[1] and bent.tied_to == ["sound"]
    export(tmp_path, [(each.collection, each.world_from_source) for each in (bent, sound)])
    assert pycolmap.Reconstruction(tmp_path / "joined/sparse/0").num_reg_images() == 10
    turns = worst(read_capture(tmp_path / "joined").shots[:6], photos)
    assert worst(drifting, photos)[0] > 1.4 and (turns < [0.7, 0.03]).all()


def test_a_single_photo_is_placed_with_its_focal_length_and_one_of_another_room_is_not(reference, tmp_path):
    photo = Room().walk(40)[1]
    Image.fromarray(photo.rgb).save(tmp_path / "here.png")
    Image.fromarray(Room(7).walk(20)[1].rgb).save(tmp_path / "elsewhere.png")
    collections = read_collections([tmp_path / "here.png", tmp_path / "elsewhere.png"], tmp_path / "work")
    here, elsewhere = ground(reference, collections, rounds=2)
    shots = moved(here.collection.capture.shots, here.world_from_source)
    assert (worst(shots, [photo]) < [1, 0.04]).all() and shots[0].lens.fx == pytest.approx(photo.camera.fx, rel=0.04)
    assert elsewhere.world_from_source is None
    report = Report()
    fill_report(report, reference, [here, elsewhere])
    assert report.failures[0].startswith(f"{tmp_path / 'elsewhere.png'} is not placed")


def test_a_mirror_image_is_told_from_the_photo(reference):
    photo = Room().walk(20)[1]
    meta = describe(reference, [photo, replace(photo, rgb=np.fliplr(photo.rgb).copy())])
    assert [fits_better_mirrored(reference, meta, index, Options()) for index in range(2)] == [False, True]
