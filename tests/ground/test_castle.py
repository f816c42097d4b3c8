"""Real photos with surveyed cameras: two collections in another light, placed in a recoloured reference."""

from unittest import mock

import pytest

import ns_ground
from ns_splat.align.score import score_run

DEGREES = 0.04  # The true figures are 0.008 degrees and 0.0002.
POSITION = 0.001


@pytest.fixture(scope="module")
def placed(data, dino, tmp_path_factory):
    castle = data / "castle"
    with mock.patch("ns_ground.method.Dino", lambda *_: dino):
        yield ns_ground.run(
            reference=castle / "reference",
            collections=[castle / "portal"],
            search="patches",
            budget="15000",
            max_num_iterations=420,
            output_dir=tmp_path_factory.mktemp("castle"),
        )


def miss(result, data):
    (row,) = score_run(result.folder, data / "castle/truth.json")["inputs"]
    return row["rre"], row["position"]


def test_a_collection_is_placed_to_hundredths_of_a_degree(placed, data):
    degrees, position = miss(placed, data)
    assert degrees < DEGREES and position < POSITION
    assert placed.placements[0].accepted and (placed.model / "sparse/0/images.bin").exists()


def test_that_floor_is_missed_without_the_refinement(placed, data, tmp_path):
    with mock.patch("ns_ground.verification.finalists.refine", lambda reference, meta, start, *_: start):
        broken = ns_ground.run(load_dir=placed.folder, output_dir=tmp_path)
    degrees, position = miss(broken, data)
    assert degrees > DEGREES and position > POSITION


def test_photos_of_a_symmetric_gate_are_not_taken_for_mirror_images(data, dino, tmp_path):
    """Flipped, the best of them has more keypoints that fit."""
    inputs = {"reference": data / "castle/part_a/opensplat.ply", "collections": [data / "castle/portal"]}
    with mock.patch("ns_ground.method.Dino", lambda *_: dino):
        result = ns_ground.run(**inputs, search="gdls", max_num_iterations=2, output_dir=tmp_path)
    assert result.placements[0].accepted
