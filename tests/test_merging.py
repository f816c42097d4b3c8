"""Merging Gaussians, and `ns-splat convert --budget`."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.shrinking import pictures, psnrs, random_views
from ns_splat.cli import main
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.files.splats.codebooks import palette
from ns_splat.files.splats.sog_coarsening import with_shared_harmonics
from ns_splat.scene.blocks import joined
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.pooling import covariances_of, pooled
from ns_splat.scene.similarity import Similarity
from ns_splat.shrinking import FileSize, MergeTree, merged
from ns_splat.shrinking.clusters import Clusters
from ns_splat.shrinking.pieces import pieces_of


def shell(count, radius=1.0, seed=0):
    """A closed sphere whose colour changes smoothly."""
    random = np.random.default_rng(seed)
    directions = random.normal(size=(count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    log_scales = np.log(3 * radius / count**0.5) + 0.2 * random.normal(size=(count, 3))
    arrays = (radius * directions, log_scales, random.normal(size=(count, 4)), np.ones(count), directions[:, :, None])
    return Gaussians(*(array.astype(np.float32) for array in arrays))


def score(small, given, cameras=None):
    cameras = cameras or [camera.resized(384, 384) for camera in random_views(given, 4)]
    return min(psnrs(pictures(small, cameras), pictures(given, cameras)))


def test_a_group_has_the_moments_of_points_drawn_from_its_members():
    given = shell(4)
    weights = np.array([1, 2, 5, 3])
    result = pooled(given, np.array([0, 0, 0, 1]), weights)
    random = np.random.default_rng(0)
    draws = [random.normal(size=(20_000 * weight, 3)) for weight in weights[:3]]
    turns = Rotation.from_quat(given.wxyz[:, [1, 2, 3, 0]])
    points = np.vstack([given.means[i] + turns[i].apply(draws[i] * np.exp(given.log_scales[i])) for i in range(3)])
    assert result.means[0] == pytest.approx(points.mean(axis=0), abs=0.02)
    assert covariances_of(result)[0] == pytest.approx(np.cov(points.T), abs=0.04)
    for name, array in result[1:].parameters().items():
        assert np.array_equal(array, getattr(given[3:], name))


def test_a_merge_is_free_for_twins_and_costs_more_with_distance_and_with_contrast():
    given = shell(100)[np.zeros(5, int)]
    given.means[2:, 0] += [0.3, 0.9, 0.9]
    given.sh[4] *= -1
    clusters = Clusters.of(given)
    twins, near, far, unlike = clusters[np.zeros(4, int)].joining_costs(clusters[np.arange(1, 5)])
    assert twins < 1e-2 * near < 1e-2 * far < 1e-2 * unlike


@pytest.mark.parametrize("count", [1, 33, 999])
@pytest.mark.parametrize("kind", ["plain", "coincident", "extreme"])
def test_the_count_is_met_exactly_and_all_is_finite(kind, count):
    given = shell(1000)
    if kind == "coincident":
        given = given[np.zeros(1000, int)]
    if kind == "extreme":
        given.log_scales[:4] = [[30, 30, 30], [-60, -60, -60], [15, -30, -30], [0, 0, -80]]
        given.means[4] = 1e15
        given.logit_opacities[5:7] = [-200, 200]
    result = merged(given, count)
    assert len(result) == count
    assert all(np.isfinite(array).all() and array.dtype == np.float32 for array in result.parameters().values())


def test_units_and_axes_do_not_matter():
    given = shell(3000)
    moved = Similarity(Rotation.from_rotvec([1, 2, 3]).as_matrix(), np.array([4e6, 5e5, 0]), 1000.0)
    back = merged(given.transformed(moved), 750).transformed(moved.inverse())
    assert score(back, given) == pytest.approx(score(merged(given, 750), given), abs=1)


def test_a_distant_sky_survives_and_sets_no_scale():
    subject = shell(4000)
    given = joined([subject, shell(1000, radius=500, seed=1)])
    result = merged(given, 1500)
    distances = np.linalg.norm(result.means, axis=1)
    assert ((distances < 1.1) | (distances > 400)).all()
    outwards = [Camera.looking_at(2 * way, 3 * way, [1, 2, 3], 100, 128, 128) for way in np.eye(3)]
    assert score(result, given, outwards) > 28
    assert score(result[distances < 2], subject) > score(merged(subject, 750), subject)


def test_the_budget_goes_to_the_pieces_that_need_it_and_levels_are_plain_cuts():
    given = shell(4000)
    speckled = given.means[:, 0] > 0
    given.sh[speckled] = np.random.default_rng(0).choice([-1.5, 1.5], given.sh[speckled].shape)
    tree = MergeTree(given, pieces=pieces_of(given.means, 500))
    cut = tree.cut(1000)
    assert (cut.means[:, 0] > 0).mean() > 0.6
    assert score(cut, given) > score(merged(given, 1000), given) - 0.5
    second_level = joined([parts[1] for parts in tree.levels([2000, 1000])])
    assert np.allclose(second_level.means, cut.means, atol=1e-4)
    assert np.allclose(covariances_of(second_level), covariances_of(cut), atol=1e-4)
    groups = tree.groups_at(1000)
    kept = groups >= 0
    assert np.allclose(pooled(given[kept], groups[kept], tree.weights[kept]).means, cut.means, atol=1e-4)


def test_a_quarter_of_the_statue(data, tmp_path):
    source = data / "splats" / "angel.sog"
    main(["convert", str(source), str(tmp_path / "small.ply"), "--budget", "25%"])
    given = read_splat(source)
    small = read_splat(tmp_path / "small.ply")
    assert len(small) == round(len(given) / 4)
    assert score(small, given) > 33


@pytest.fixture
def source(tmp_path):
    write_splat(replace(shell(4000), antialiased=True), tmp_path / "given.ply")
    return tmp_path / "given.ply"


@pytest.mark.parametrize("name", ["small.ply", "small.sog", "small.spz"])
def test_a_size_is_a_ceiling_that_is_nearly_reached(source, name):
    output = source.with_name(name)
    main(["convert", str(source), str(output), "--budget", "30kB"])
    assert 27_000 < output.stat().st_size <= 30_000
    assert read_splat(output).antialiased


@pytest.mark.parametrize(("gloss", "degree"), [(0.0, 0), (0.5, 1)])
def test_a_size_keeps_the_bands_that_are_worth_their_bytes(tmp_path, gloss, degree):
    given = shell(2000).with_sh_degree(2)
    given.sh[:, :, 1:4] = gloss * np.eye(3)
    write_splat(given, tmp_path / "given.ply")
    main(["convert", str(tmp_path / "given.ply"), str(tmp_path / "small.ply"), "--budget", "40kB"])
    assert read_splat(tmp_path / "small.ply").sh_degree == degree


def test_a_size_buys_a_better_picture_than_merging_alone(data, tmp_path):
    given = read_splat(data / "splats" / "playbot_31k")
    write_splat(merged(given, 6000), tmp_path / "plain.sog")
    limit = (tmp_path / "plain.sog").stat().st_size
    main(["convert", str(data / "splats" / "playbot_31k"), str(tmp_path / "best.sog"), "--budget", f"{limit}B"])
    assert (tmp_path / "best.sog").stat().st_size <= limit
    assert score(read_splat(tmp_path / "best.sog"), given) > score(read_splat(tmp_path / "plain.sog"), given) + 2


def test_a_small_palette_spares_the_large_gaussians_and_survives_writing():
    given = shell(3000).with_sh_degree(1)
    given.sh[:, :, 1:] = np.random.default_rng(0).choice(np.linspace(-1, 1, 9), (3000, 3, 3))
    given.log_scales[:50] += 2
    shared = with_shared_harmonics(given, 8)
    assert np.array_equal(shared.sh[:50], given.sh[:50])
    entries, labels = palette(shared.sh)
    assert len(entries) <= 500
    assert np.array_equal(entries[labels], shared.sh[:, :, 1:])


def test_a_splat_within_the_budget_is_left_alone(source):
    main(["convert", str(source), str(source.with_name("same.ply")), "--budget", "1M"])
    assert source.with_name("same.ply").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("budget", ["half", "0", "10B", ""])
def test_an_impossible_budget_is_refused(source, budget, capsys):
    with pytest.raises(SystemExit):
        main(["convert", str(source), str(source.with_name("small.ply")), "--budget", budget])
    assert "--budget" in capsys.readouterr().err
    assert not source.with_name("small.ply").exists()


def test_measuring_a_file_leaves_a_programs_logging_as_it_was(source):
    logging.disable(logging.ERROR)
    try:
        assert FileSize(10**9, Path("a.ply")).holds(read_splat(source))
        assert not logging.getLogger("ns_splat").isEnabledFor(logging.ERROR)
    finally:
        logging.disable(logging.NOTSET)
