from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from torchvision.ops import masks_to_boxes

from ns_instgs.finding import Search, find_repeats, search
from ns_instgs.finding.options import Thresholds, VerificationOptions
from ns_splat.align.distances import degrees_between
from ns_splat.errors import InputError
from ns_splat.scene.similarity import Similarity
from ns_splat.vision.grounding import Detector
from tests.instgs.exhibits import BENCH, CHAIR, CRATE, CUSHION, LEGS, Exhibit, at, staged
from tests.vision import tiny

DETR = "facebook/detr-resnet-50"
GREEN = (0.3, 0.9, 0.4)
BLUE = (0.3, 0.4, 1.0)
PAIR = [Exhibit(CHAIR, at(-0.5, -0.4, 20)), Exhibit(CHAIR, at(0.5, 0.4, 140), BLUE)]


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    """With random weights it is no guide, so registration and the photos must tell objects apart."""
    torch.manual_seed(0)
    return tiny.dino(tmp_path_factory.mktemp("dino"))


@pytest.fixture
def found(tmp_path, dino, device):
    """The exhibits of each repeat, after checking its copies' Gaussians and poses."""

    def find(exhibits, asked=None, views=8, **staging):
        gaussians, owners, photos = staged(exhibits, tmp_path, **staging)
        asked = asked or Search(masks=tmp_path, feature_model=dino)
        repeats, groups = find_repeats(gaussians.to(device), photos[:: 8 // views], asked), {}
        for repeat in repeats:
            frames, numbers = [], []
            for copy in repeat.copies:
                rows = copy.rows.numpy(force=True)
                numbers.append(np.bincount(owners[rows] + 1).argmax() - 1)
                assert numbers[-1] >= 0 and (owners[rows] == numbers[-1]).mean() > 0.95
                assert len(rows) > 0.95 * (owners == numbers[-1]).sum()
                truth = staging.get("world_from_stage", Similarity()) @ exhibits[numbers[-1]].pose
                frames.append(truth.inverse() @ copy.world_from_template)
            for frame in frames:
                assert degrees_between(frame, frames[0]) < 3 and frame.scale == pytest.approx(frames[0].scale, rel=0.03)
                assert np.linalg.norm(frame.translation - frames[0].translation) < 0.015
                assert np.linalg.norm(frame.translation) < 0.25
            groups[tuple(sorted(numbers))] = repeat.label
        taken = [row for repeat in repeats for copy in repeat.copies for row in copy.rows.tolist()]
        assert len(taken) == len(set(taken))
        return groups

    return find


def test_copies_are_found_in_any_colour_pose_and_size_and_in_survey_coordinates(found):
    exhibits = [
        *PAIR,
        Exhibit(CHAIR, at(0.6, -0.6, 250, tilt=70), GREEN),
        Exhibit(CHAIR, at(-0.6, 0.6, 300, scale=1.4)),
    ]
    far = Similarity(Rotation.random(random_state=0).as_matrix(), np.array([5e5, 4e6, 30]), 7.0)
    assert list(found(exhibits, world_from_stage=far)) == [(0, 1, 2, 3)]


def test_paint_settles_the_turn_of_a_symmetric_shape_and_other_paint_is_another_object(found):
    crates = [Exhibit(CRATE, at(x, y, yaw)) for x, y, yaw in ((-0.6, -0.6, 0), (0.6, -0.6, 100), (0.6, 0.6, 200))]
    assert list(found([*crates, Exhibit(CRATE, at(-0.6, 0.6), pattern=1)])) == [(0, 1, 2)]


def test_copies_that_are_seen_from_one_side_are_found(found):
    assert list(found([PAIR[0], Exhibit(CHAIR, at(0.3, 0.5, 70), GREEN)], turn=80)) == [(0, 1)]


def test_copies_without_masks_are_found_where_they_continue_a_row_or_stand_on_the_same_floor(found):
    row = [Exhibit(CHAIR, at(x, -0.4, 30), paint) for x, paint in ((-0.75, BLUE), (0, BLUE), (0.75, (1, 0.2, 0.1)))]
    assert list(found([*row, Exhibit(CHAIR, at(0.2, 0.6, 200), BLUE)], unmasked=[2, 3])) == [(0, 1, 2, 3)]


def test_parts_without_masks_go_with_their_copy_and_the_floor_and_a_neighbour_do_not(tmp_path, dino, device):
    poses = [at(-0.6, -0.5, 20), at(0.6, -0.4, 140), at(0, 0.6, 270)]
    parts = [Exhibit(boxes, pose, BLUE) for boxes in (CHAIR, LEGS, CUSHION) for pose in poses]
    neighbour = Exhibit(CRATE, poses[0] @ at(0, -0.46) @ Similarity(translation=np.array([0, 0, -0.22])), GREEN)
    gaussians, owners, photos = staged([*parts, neighbour], tmp_path, unmasked=range(3, 10))
    (repeat,) = find_repeats(gaussians.to(device), photos, Search(masks=tmp_path, feature_model=dino))
    shares = np.array([np.bincount(owners[copy.rows.cpu()] + 1, minlength=11) for copy in repeat.copies])
    shares = (shares / np.bincount(owners + 1))[shares[:, 1:4].argmax(axis=0)]
    chairs, legs, cushions = (np.diag(some) for some in np.split(shares[:, 1:10], 3, axis=1))
    assert chairs.min() > 0.95 and cushions.min() > 0.95 and legs.min() > 0.7  # The soles lie in the floor.
    assert shares[:, 0].sum() < 0.002 and shares[:, 10].sum() < 0.05


def test_objects_that_are_only_similar_are_no_repeat(found):
    assert not found([PAIR[0], Exhibit(BENCH, at(0.6, 0.5, 50)), Exhibit(CRATE, at(0.6, -0.6))])


def test_a_search_is_answered_from_the_cache_unless_its_thresholds_differ(found, dino, tmp_path, monkeypatch):
    assert found(PAIR) == {(0, 1): "object 1"}
    monkeypatch.setattr(search, "lift_masks", None)
    strict = Thresholds(verification=VerificationOptions(min_ncc=0.999))
    assert not found(PAIR, Search(masks=tmp_path, feature_model=dino, thresholds=strict))
    monkeypatch.setattr(search, "Grouping", None)
    assert found(PAIR) == {(0, 1): "object 1"}


def test_a_prompts_boxes_choose_and_name_the_objects(found, dino, tmp_path, monkeypatch):
    crates = [Exhibit(CRATE, at(0.8, -0.8)), Exhibit(CRATE, at(-0.8, 0.8))]
    (tmp_path / "chairs").mkdir()
    photos = staged(PAIR + crates, tmp_path / "chairs", unmasked=[2, 3])[2]

    def boxes(self, picture, phrases):
        photo = min(photos, key=lambda photo: np.abs(photo.rgb / 255 - picture.numpy(force=True)).sum())
        labels = torch.tensor(np.array(Image.open(tmp_path / "chairs" / photo.name.replace("jpg", "png"))))
        corners = masks_to_boxes(labels == labels.unique()[1:, None, None]) / torch.tensor([224, 168] * 2)
        return corners, torch.tensor([phrases.index("chair")] * 2)

    monkeypatch.setattr(Detector, "boxes", boxes)
    assert found(PAIR + crates, Search("Couch. Chair", feature_model=dino, detector=DETR), views=3) == {(0, 1): "chair"}


def test_there_is_nothing_to_find_without_masks_gaussians_or_a_view_of_them(tmp_path, dino):
    gaussians, _, photos = staged(PAIR, tmp_path, unmasked=[0, 1])
    asked = Search(masks=tmp_path, feature_model=dino)
    assert find_repeats(gaussians, photos, asked) == []
    assert find_repeats(gaussians[:0], photos, asked) == []
    assert find_repeats(replace(gaussians, origin=np.array([0, 0, 100.0])), photos, asked) == []
    with pytest.raises(InputError, match="give one of them"):
        find_repeats(gaussians, photos, replace(asked, prompt="chair"))


def test_copies_found_in_a_subsample_get_all_their_gaussians(found, monkeypatch):
    subsampled = search.subsampled
    monkeypatch.setattr(search, "subsampled", lambda whole: subsampled(whole, len(whole) // 2))
    assert list(found(PAIR)) == [(0, 1)]
