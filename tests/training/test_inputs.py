from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_splat.errors import InputError
from ns_splat.scene.similarity import Similarity
from ns_splat.training import scoring
from ns_splat.training.budget import parse_budget, parse_size
from ns_splat.training.framing import find_frame
from tests.scenes import generated

TURNED = Similarity(Rotation.from_euler("z", 40, degrees=True).as_matrix(), np.array([0.1, 0, 0]), 0.9)


@pytest.mark.parametrize(
    ("text", "count"),
    [("5000", 5000), ("80k", 80_000), ("1.5M", 1_500_000), ("50%", 500), ("0.25", 250), ("1.0", 1000)],
)
def test_budgets(text, count):
    assert parse_budget(text, given=1000) == count


@pytest.mark.parametrize("text", ["", "0", "-5", "lots", "1e99", "9" * 400, "50%", "1,5", "2.5"])
def test_other_budgets_are_refused(text):
    with pytest.raises(InputError, match="--budget"):
        parse_budget(text)


def test_the_frame_that_fits_the_photos_is_found(trained):
    gaussians, train, _ = trained
    identity = Similarity()
    assert find_frame(gaussians, train, [TURNED, identity]) is identity
    assert find_frame(gaussians.transformed(TURNED.inverse()), train, [identity, TURNED]) is TURNED


def test_a_crop_and_another_exposure_still_fit(trained):
    gaussians, train, _ = trained
    darker = [replace(photo, rgb=photo.rgb // 2) for photo in train]
    assert find_frame(gaussians[gaussians.means[:, 0] > 0.2], darker, [Similarity()]) is not None


def test_another_place_or_frame_fits_nowhere(trained):
    gaussians, train, _ = trained
    assert find_frame(gaussians, generated(seed=5)[0], [Similarity()]) is None
    assert find_frame(gaussians, train, [TURNED, Similarity(translation=np.full(3, 100.0))]) is None


def test_scores_count_only_what_the_mask_keeps(trained):
    gaussians, _, (photo, *_) = trained
    mask = np.zeros(photo.rgb.shape[:2], bool)
    mask[:, :30] = True
    found = scoring.score(gaussians, replace(photo, rgb=photo.rgb * mask[..., None], mask=mask), None)
    errors = (found.image.cpu().numpy() - photo.rgb / 255)[mask]
    assert found.psnr == pytest.approx(-10 * np.log10(np.mean(errors**2)), abs=1e-3)


def test_a_wholly_masked_photo_is_not_scored(trained):
    gaussians, _, (photo, *_) = trained
    blank = replace(photo, mask=np.zeros(photo.rgb.shape[:2], bool))
    assert scoring.figures(gaussians, [blank, photo])["psnr"] == [scoring.score(gaussians, photo, None).psnr]


def test_a_backdrop_that_the_photos_do_not_share_is_not_drawn(trained):
    gaussians, _, (photo, *others) = trained
    white = replace(photo, rgb=np.full_like(photo.rgb, 255))
    faint = replace(gaussians, logit_opacities=gaussians.logit_opacities - 30)
    assert scoring.psnr(faint, [white]) > 60
    assert scoring.figures(faint, [white, *others])["psnr"][0] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(
    ("text", "size"), [("5MB", 5_000_000), ("800 kB", 800_000), ("1.5MiB", 1_572_864), ("5M", None), ("ib", None)]
)
def test_sizes(text, size):
    assert parse_size(text) == size
