"""A lossy format keeps the picture, whatever else is in the file, or refuses it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from ns_splat.errors import InputError
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.files.splats.ply_tables import open_ply
from ns_splat.scene.blocks import joined
from ns_splat.scene.similarity import Similarity
from tests.files.splat_builders import random_splat, with_sky

SCENE = replace(random_splat(3000, 0), log_scales=np.random.default_rng(1).uniform(-5, -4, (3000, 3)).astype("f4"))
lossy = pytest.mark.parametrize("suffix", ["sog", "spz", "compressed.ply"])


def written(splat, path):
    write_splat(splat, path)
    result = read_splat(path)
    assert len(result) == len(splat)
    return result


def displacement(result, expected):
    """The largest, in sizes of the Gaussians."""
    distances = KDTree(result.means + result.origin).query(expected.means + expected.origin)[0]
    return (distances / np.exp(expected.log_scales.max(axis=1))).max()


def as_seen_from(centre, splat):
    """Each Gaussian's direction and apparent size."""
    offsets = splat.means + splat.origin - centre
    return np.column_stack([offsets, np.exp(splat.log_scales.max(axis=1))]) / np.linalg.norm(offsets, axis=1)[:, None]


@lossy
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0.03, 0), (30, 0), (1, 150)])
def test_a_sky_costs_the_scene_no_precision_and_looks_the_same(tmp_path, suffix, scale, shift):
    moved = Similarity(translation=np.array([shift, 0.0, 0]), scale=scale)
    scene = SCENE.transformed(moved)
    whole = with_sky(SCENE).transformed(moved)
    result = written(whole, tmp_path / f"sky.{suffix}")
    alone = displacement(written(scene, tmp_path / f"alone.{suffix}"), scene)
    assert displacement(result, scene) < max(0.15, 1.1 * alone)
    skies = [as_seen_from(moved.translation, each) for each in (result, whole[len(scene) :])]
    assert KDTree(skies[0]).query(skies[1])[0].max() < 0.02


@lossy
def test_a_far_stray_costs_the_scene_no_precision(tmp_path, suffix):
    strays = random_splat(3, 0, seed=1)
    strays.means[...] *= 1e7
    assert displacement(written(joined([strays, SCENE]), tmp_path / f"a.{suffix}"), SCENE) < 0.4


@lossy
@pytest.mark.parametrize("counts", [[3000, 3000], [3000, 100], [3000, 2000, 1000]])
def test_distant_sites_are_kept_or_refused(tmp_path, suffix, counts):
    shifts = [Similarity(translation=index * np.array([7000.0, 300, 0])) for index in range(3)]
    sites = joined(
        [
            SCENE[:count].transformed(shift).with_origin(np.zeros(3))
            for count, shift in zip(counts, shifts, strict=False)
        ]
    )
    if suffix == "compressed.ply" or (suffix == "spz" and counts[1] == 100):
        assert displacement(written(sites, tmp_path / f"a.{suffix}"), sites) < 0.5
    else:
        with pytest.raises(InputError, match=r"would blur|2048"):
            write_splat(sites, tmp_path / f"a.{suffix}")
        assert not list(tmp_path.iterdir())


def test_a_compressed_ply_is_not_padded_where_faint_gaussians_can_fill_a_chunk(tmp_path):
    splat = with_sky(SCENE)
    splat.logit_opacities[:200] = -12
    result = written(splat, tmp_path / "a.compressed.ply")
    assert open_ply(tmp_path / "a.compressed.ply").elements["vertex"].count == len(splat)
    assert displacement(result, SCENE[200:]) < 0.4
