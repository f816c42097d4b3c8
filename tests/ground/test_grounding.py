from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from ns_ground.collection import read_collections
from ns_ground.features.meta_image import describe
from ns_ground.features.patches import turned
from ns_ground.features.renderer import Renderer
from ns_ground.grounding import ground
from ns_ground.initialisation.lightglue import LightGlue
from ns_ground.optimisation.joint import Member, refine_jointly, surface_links
from ns_ground.options import JointOptions, Options
from ns_ground.outcome import SHARED
from ns_ground.reference import distil
from ns_splat.errors import InputError
from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.ground.rooms import DISTANCE, Room, any_frame, is_accurate, miss, moved_by

TRUE = any_frame(1)


@pytest.mark.parametrize("search", ["colmap", "gdls", "patches"])
def test_each_kind_of_start_places_a_collection(reference, collect, search):
    (outcome,) = ground(reference, [collect("a", Room().walk(20), TRUE)], options=Options(search), rounds=2)
    assert is_accurate(outcome.world_from_source, TRUE)
    assert outcome.evidence.hypothesis.origin == search


def test_photos_that_are_stored_on_their_side_are_turned(reference, collect):
    photos = [turned(photo, quarters) for photo, quarters in zip(Room().walk(20), (1, 3, 1, 2), strict=True)]
    (outcome,) = ground(reference, [collect("a", photos, TRUE)], options=Options("patches"), rounds=2)
    assert all(np.array_equal(a.rgb, b.rgb) for a, b in zip(outcome.search.meta.photos, Room().walk(20), strict=True))
    assert is_accurate(outcome.world_from_source, TRUE)


def test_survey_coordinates(dino, collect):
    world = Similarity(translation=np.array([5e5, 5e6, 400.0]))
    views, _ = scenes.moved(Room().views(), Room().points(Room().views()), world)
    reference = distil(Room().splat().transformed(world).to(dino.device), views, dino)
    (outcome,) = ground(reference, [collect("a", Room().walk(20), TRUE)], rounds=2)
    assert is_accurate(world.inverse() @ outcome.world_from_source, TRUE)
    assert (miss(world.inverse() @ outcome.search.hypotheses[0].world_from_source, TRUE) < [4, 0.08]).all()


def test_a_room_of_the_same_shape_is_refused_even_from_its_true_start(reference, collect):
    (outcome,) = ground(reference, [collect("a", Room(7).walk(20), TRUE, Room(7))], [TRUE], rounds=2)
    assert outcome.world_from_source is None and "do not show the reference's place" in outcome.reason


def test_a_wrong_start_does_not_decide_the_place(reference, collect):
    wrong = moved_by(np.array([0, 0, 2.0, 0, 0, 0, 0])) @ TRUE
    collection = collect("a", Room().walk(20), TRUE)
    assert is_accurate(ground(reference, [collection], [wrong], rounds=2)[0].world_from_source, TRUE)
    assert ground(reference, [collection], [wrong], Options("none"), rounds=2)[0].world_from_source is None


def test_a_start_that_is_several_patches_off_is_enough(reference, collect):
    rough = moved_by(np.array([0.05, -0.06, 0.15, 0.05, 0.07, -0.05, 0.1])) @ TRUE
    (outcome,) = ground(reference, [collect("a", Room().walk(20), TRUE)], [rough], Options("none"), rounds=4)
    assert is_accurate(outcome.world_from_source, TRUE) and outcome.evidence.error < outcome.error_before


def test_a_symmetric_room_needs_a_start(dino, collect):
    room = Room(symmetric=True)
    reference, collection = (
        distil(room.splat().to(dino.device), room.views(), dino),
        collect("a", room.walk(10), TRUE, room),
    )
    assert "fits two places" in ground(reference, [collection], rounds=2)[0].reason
    for turn in (0, np.pi):
        true = moved_by(np.array([0, 0, turn, 0, 0, 0, 0])) @ TRUE
        rough = moved_by(np.full(7, 0.2)) @ true
        assert is_accurate(ground(reference, [collection], [rough], Options("gdls"), 1)[0].world_from_source, true)


def test_photos_from_one_spot_do_not_tell_the_scale(reference, collect):
    (outcome,) = ground(
        reference, [collect("a", Room().walk(20, 3, stride=0), TRUE)], options=Options("gdls"), rounds=1
    )
    assert outcome.world_from_source is None and "scale" in outcome.reason


def test_one_photo_that_fits_does_not_place_those_that_do_not(reference, collect):
    photos = [Room().walk(20)[0], *Room(7).walk(20)[1:]]
    (outcome,) = ground(reference, [collect("a", photos, TRUE)], options=Options("gdls"), rounds=1)
    assert outcome.evidence.shares[0] > 0.8 and outcome.world_from_source is None


def test_shared_photos_place_what_the_reference_does_not_show(reference, collect):
    # The two shared photos face a wall that this reference lacks, like all of the second collection's.
    kept = reference.whole.gaussians.means[:, 0] > 0
    left = Renderer(reference.whole.gaussians[kept], reference.options)
    half = replace(reference, whole=left, carriers=left, features=reference.features[kept])
    back = [replace(photo, name=f"back {photo.name}") for photo in Room().walk(190)]
    first, second = collect("a", [*Room().walk(20), *back[::3]], TRUE), collect("b", back, any_frame(2))
    a, b = ground(half, [first, second], options=Options("gdls"), rounds=2)
    assert is_accurate(a.world_from_source, TRUE) and is_accurate(b.world_from_source, any_frame(2))
    assert b.evidence.hypothesis.origin == SHARED and b.tied_to == ["a"]


def test_shared_surfaces_pull_a_collection_into_place(reference, collect):
    (first,) = ground(reference, [collect("a", Room().walk(20), TRUE)], options=Options("gdls"), rounds=1)
    off = moved_by(np.array([0.006, -0.006, 0.004, 0, 0, 0.004, 0]))
    members = [
        Member(TRUE, first.search.meta, first.evidence.corners, DISTANCE, fixed=True),
        Member(off, describe(reference, Room().walk(35, stride=0.5)), None, DISTANCE),
    ]
    fixed, moved = refine_jointly(members, surface_links(members, JointOptions()))
    assert fixed is TRUE and miss(moved, Similarity())[0] < miss(off, Similarity())[0] / 2


def test_lightglue_loads_and_gives_pixels_of_each_picture(reference, tmp_path):
    import transformers

    torch.manual_seed(0)
    small = {"encoder_hidden_sizes": [4] * 4, "decoder_hidden_size": 8, "descriptor_decoder_dim": 16}
    detector = transformers.SuperPointConfig(**small, max_keypoints=40, initializer_range=0.5)
    settings = {"descriptor_dim": 16, "num_hidden_layers": 2, "filter_threshold": 0.0}
    config = transformers.LightGlueConfig(keypoint_detector_config=detector, **settings)
    transformers.LightGlueForKeypointMatching(config).save_pretrained(tmp_path / "tiny")
    transformers.LightGlueImageProcessor(size={"height": 120, "width": 160}).save_pretrained(tmp_path / "tiny")
    meta = describe(reference, Room().views()[:3])
    matches = LightGlue(reference.dino.device, str(tmp_path / "tiny"))(meta, 0, reference.views[0])
    assert len(matches.in_photo) and np.array_equal(matches.in_photo, matches.in_view)
    assert (matches.in_photo < [208, 156]).all() and matches.in_photo.max() > 50
    with pytest.raises(InputError, match="--match-model"):
        LightGlue(reference.dino.device, str(tmp_path))(meta, 0, reference.views[0])


def test_plain_photos_are_reconstructed_and_placed(reference, tmp_path, without_links):
    photos = Room().walk(35, 5, stride=0.4)
    folder = Room().write(tmp_path / "plain photos", photos, Similarity())
    (folder / "transforms.json").unlink()
    (folder / "images" / "._0 é.png").write_bytes(b"left by macOS")
    sideways = Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    photos[2] = replace(photos[2], name="2.JPG")
    (folder / "images" / "2 é.png").unlink()
    Image.fromarray(turned(photos[2], 1).rgb).save(folder / "images" / "2.JPG", exif=sideways, quality=95)
    before = sorted(folder.rglob("*"))
    (collection,) = read_collections([folder], tmp_path / "work", reference.dino)
    assert [shot.name for shot in collection.capture.shots] == [photo.name for photo in photos]
    assert collection.name == "plain_photos" and sorted(folder.rglob("*")) == before
    (outcome,) = ground(reference, [collection], options=Options("gdls"), rounds=2)
    centres = outcome.world_from_source.apply([shot.camera.centre for shot in outcome.collection.capture.shots])
    assert np.abs(centres - [photo.camera.centre for photo in photos]).max() < 0.03 * DISTANCE
