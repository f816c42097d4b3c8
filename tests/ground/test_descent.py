from dataclasses import replace

import numpy as np
import pytest

from ns_ground.descent import Hypothesis, descend, feature_errors
from ns_ground.options import Options
from ns_ground.polish import COARSE, polish
from ns_ground.sample import describe
from ns_splat.align.solving import nudge
from ns_splat.scene.similarity import Similarity
from tests.ground.rooms import DISTANCE, Room, is_accurate, miss, with_passer_by

START = nudge(np.array([0.05, -0.06, 0.15, 0.05, 0.07, -0.05, 0.1]) / 2, np.zeros(3), DISTANCE)


@pytest.fixture(scope="module")
def sample(reference):
    photos = Room().walk(20)
    return describe(reference, [photos[0], with_passer_by(photos[1]), *photos[2:]])


def test_the_feature_loss_mends_a_rough_start_and_corners_finish_it(reference, sample):
    at = Hypothesis("given", START, START)
    for blur in np.linspace(1.5, -1, 12).clip(min=0):
        at = descend(reference, sample, at, blur, Options())
    assert (miss(at.world_from_source, Similarity()) < miss(START, Similarity()) * [0.3, 0.7]).all()
    assert at.weights.tolist() == [1, 0, 1, 1]
    assert (feature_errors(reference, sample, at.world_from_source) < feature_errors(reference, sample, START)).all()
    assert is_accurate(polish(reference, sample, at.world_from_source, COARSE), Similarity())


def test_how_each_kind_of_trimming_weighs_the_photos(reference, sample):
    earlier = Hypothesis("given", Similarity(), Similarity(), weights=np.array([0.0, 1, 1, 1]))
    after = {
        kind: descend(reference, sample, earlier, 0, Options(trimming=kind))
        for kind in ("lts", "none", "fixed", "irls")
    }
    assert [after[kind].weights.tolist() for kind in ("lts", "none", "fixed")] == [[1, 0, 1, 1], [1] * 4, [0, 1, 1, 1]]
    assert after["irls"].weights.argmin() == 1 and after["irls"].weights.all()


def test_the_photometric_loss_works_where_the_light_is_the_same(reference):
    sample, start = describe(reference, Room().views()[:3]), nudge(np.full(7, 0.02), np.zeros(3), DISTANCE)
    at = Hypothesis("given", start, start)
    for blur in (1, 1, 0, 0, 0, 0):
        at = descend(reference, sample, at, blur, Options(loss="photometric"))
    assert (miss(at.world_from_source, Similarity()) < miss(start, Similarity()) / 2).all()


def test_masked_pixels_do_not_count(reference, sample):
    mask = np.ones(sample.photos[1].rgb.shape[:2], bool)
    mask[20:, 40:150] = False
    masked = replace(sample, photos=[sample.photos[0], replace(sample.photos[1], mask=mask), *sample.photos[2:]])
    assert (
        feature_errors(reference, masked, Similarity())[1] < feature_errors(reference, sample, Similarity())[1] - 0.05
    )
