from dataclasses import replace

import numpy as np
import pytest

from ns_ground.features.meta_image import describe
from ns_ground.optimisation.corners import refine
from ns_ground.optimisation.descent import Hypothesis, descend
from ns_ground.optimisation.loss import feature_errors
from ns_ground.options import CornerOptions, Options
from ns_splat.scene.similarity import Similarity
from tests.ground.rooms import Room, is_accurate, miss, moved_by, with_passer_by

START = moved_by(np.array([0.05, -0.06, 0.15, 0.05, 0.07, -0.05, 0.1]) / 2)


@pytest.fixture(scope="module")
def meta(reference):
    photos = Room().walk(20)
    return describe(reference, [photos[0], with_passer_by(photos[1]), *photos[2:]])


def test_the_feature_loss_mends_a_rough_start_and_corners_finish_it(reference, meta):
    at = Hypothesis("given", START, START)
    for blur in np.linspace(1.5, -1, 12).clip(min=0):
        at = descend(reference, meta, at, blur, Options())
    assert (miss(at.world_from_source, Similarity()) < miss(START, Similarity()) * [0.3, 0.7]).all()
    assert at.weights.tolist() == [1, 0, 1, 1]
    assert (feature_errors(reference, meta, at.world_from_source) < feature_errors(reference, meta, START)).all()
    assert is_accurate(
        refine(reference, meta, at.world_from_source, CornerOptions.coarse, CornerOptions()), Similarity()
    )


def test_how_each_kind_of_trimming_weighs_the_photos(reference, meta):
    earlier = Hypothesis("given", Similarity(), Similarity(), weights=np.array([0.0, 1, 1, 1]))
    after = {
        kind: descend(reference, meta, earlier, 0, Options(trimming=kind)) for kind in ("lts", "none", "fixed", "irls")
    }
    assert [after[kind].weights.tolist() for kind in ("lts", "none", "fixed")] == [[1, 0, 1, 1], [1] * 4, [0, 1, 1, 1]]
    assert after["irls"].weights.argmin() == 1 and after["irls"].weights.all()


def test_the_photometric_loss_works_where_the_light_is_the_same(reference):
    meta, start = describe(reference, Room().views()[:3]), moved_by(np.full(7, 0.02))
    at = Hypothesis("given", start, start)
    for blur in (1, 1, 0, 0, 0, 0):
        at = descend(reference, meta, at, blur, Options(loss="photometric"))
    assert (miss(at.world_from_source, Similarity()) < miss(start, Similarity()) / 2).all()


def test_masked_pixels_do_not_count(reference, meta):
    mask = np.ones(meta.photos[1].rgb.shape[:2], bool)
    mask[20:, 40:150] = False
    masked = replace(meta, photos=[meta.photos[0], replace(meta.photos[1], mask=mask), *meta.photos[2:]])
    assert feature_errors(reference, masked, Similarity())[1] < feature_errors(reference, meta, Similarity())[1] - 0.05
