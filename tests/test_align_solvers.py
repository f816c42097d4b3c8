"""The solvers for similarities, against known answers and against roma, Open3D and SciPy."""

import json
from pathlib import Path

import numpy as np
import pytest
import roma
import torch
from scipy.optimize import least_squares
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ns_splat.align.closed_form import fit_similarity, ransac
from ns_splat.align.distances import degrees_between, distance_between, distinct
from ns_splat.align.gauss_newton import NormalEquations, Pivot, Term, adjust
from ns_splat.align.icp import icp
from ns_splat.align.placement import Placement
from ns_splat.scene.similarity import Similarity

ORIGIN = Pivot(np.zeros(3), 1.0)


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(request.param)


def any_pose(random, far=1.0, scale=None):
    rotation = Rotation.from_quat(random.normal(size=4)).as_matrix()
    return Similarity(rotation, far * random.normal(size=3), scale or 10 ** random.uniform(-1, 1))


def test_three_points_give_a_similarity_far_from_the_origin(random):
    true = any_pose(random, far=1e6)
    points = random.normal(size=(3, 3))
    assert np.allclose(fit_similarity(points, true.apply(points)).matrix, true.matrix, rtol=0, atol=1e-6)


@pytest.mark.parametrize("mirror", [1, -1])
def test_the_closed_form_agrees_with_roma(random, mirror):
    source = random.normal(size=(20, 3))
    target = any_pose(random).apply(mirror * source + 0.2 * random.normal(size=(20, 3)))
    weights = random.random(20)
    expected = roma.rigid_points_registration(*map(torch.tensor, (source, target, weights)), compute_scaling=True)
    found = fit_similarity(source, target, weights)
    for ours, theirs in zip((found.rotation, found.translation, found.scale), expected, strict=True):
        assert np.allclose(ours, theirs)
    forth = fit_similarity(source, target, weights, "symmetric")
    back = fit_similarity(target, source, weights, "symmetric")
    assert np.allclose((forth @ back).matrix, np.eye(4))


def test_points_on_a_line_need_a_given_rotation(random):
    true = any_pose(random)
    line = np.outer(np.arange(4), random.normal(size=3))
    with pytest.raises(ValueError, match="one line"):
        fit_similarity(line, true.apply(line))
    assert np.allclose(fit_similarity(line, true.apply(line), rotation=true.rotation).matrix, true.matrix)
    with pytest.raises(ValueError, match="positive scale"):
        fit_similarity(line, true.apply(-line), rotation=true.rotation)


def test_ransac_finds_the_fifth_of_the_pairs_that_is_right(random):
    true = any_pose(random, scale=1.0)
    source = random.normal(size=(100, 3))
    target = true.apply(np.vstack([source[:20], random.normal(size=(80, 3))]))
    assert distance_between(ransac(source, target, 0.05), true, source) < 0.01
    assert ransac(source, 100 * random.normal(size=(100, 3)), 1e-3) is None


@pytest.mark.parametrize("rigid", [False, True])
def test_icp_agrees_with_open3d(random, rigid):
    open3d = pytest.importorskip("open3d")
    target = random.normal(size=(400, 3))
    source = target[:200] + 0.02 * random.normal(size=(200, 3))
    guess = ORIGIN.update(0.05 * random.normal(size=7))
    registration = open3d.pipelines.registration
    expected = registration.registration_icp(
        *(open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)) for points in (source, target)),
        0.2,
        guess.matrix,
        registration.TransformationEstimationPointToPoint(with_scaling=not rigid),
        registration.ICPConvergenceCriteria(0, 0, 3),
    )
    astray = Similarity(translation=np.full(3, 100.0))
    found, unmoved = icp(source, KDTree(target), [guess, astray], [0.2] * 3, rigid)
    assert np.allclose(found.matrix, expected.transformation)
    assert np.array_equal(unmoved.matrix, astray.matrix)


def test_soft_icp_places_a_part_and_keeps_its_scale(random):
    true = any_pose(random, far=1e6)
    points = random.normal(size=(300, 3))
    guess = true @ ORIGIN.update(0.05 * random.normal(size=6))
    reaches = true.scale * np.geomspace(0.5, 0.02, 12)
    (found,) = icp(points[:100], KDTree(true.apply(points)), [guess], reaches, soft=True)
    assert found.scale == true.scale
    assert distance_between(found, true, points) < 1e-4 * true.scale


def test_a_pivots_jacobian_is_that_of_its_update(random):
    pivot = Pivot(random.normal(size=3), 3.0)
    points = random.normal(size=(5, 3))
    differences = [(pivot.update(step).apply(points) - points) / 1e-7 for step in 1e-7 * np.eye(7)]
    assert np.allclose(pivot.jacobian(points), np.stack(differences, axis=2), atol=1e-5)


def test_normal_equations_give_the_weighted_least_squares_step(random):
    jacobian = random.normal(size=(10, 3, 7))
    residuals = random.normal(size=(10, 3))
    roots = random.random((10, 1))
    halves = [NormalEquations.of(jacobian[at], residuals[at], roots[at] ** 2) for at in (slice(4), slice(4, None))]
    equations = 2.0 * (halves[0] + halves[1])
    rows = (roots[..., None] * jacobian).reshape(-1, 7)
    expected = np.linalg.lstsq(rows[:, :6], -(roots * residuals).ravel(), rcond=None)[0]
    assert np.allclose(equations.solve(0, free=6), [*expected, 0])
    assert np.abs(equations.solve(0, max_step=1e-3)).max() == pytest.approx(1e-3)


@pytest.mark.parametrize("robust", [False, True])
def test_adjust_reaches_the_minimum_that_scipy_finds(random, robust):
    points = random.normal(size=(30, 3))
    noise = 0.02 * random.standard_cauchy(size=(3, 30, 3)).clip(-30, 30)
    loop = [(0, 1), (1, 2), (2, 0)]
    terms = [
        Term(lambda a, b, offset=offset: 10 * (a.apply(points) - b.apply(points + offset)), pair)
        for pair, offset in zip(loop, noise, strict=True)
    ]

    def poses_at(steps):
        return [Similarity(), *map(ORIGIN.update, steps.reshape(2, 7))]

    def residuals(steps):
        poses = poses_at(steps)
        return np.ravel([term.residuals(*(poses[index] for index in term.indices)) for term in terms])

    expected = poses_at(least_squares(residuals, np.zeros(14), loss="cauchy" if robust else "linear").x)
    found = adjust(poses_at(0.03 * random.normal(size=14)), {1: ORIGIN, 2: ORIGIN}, terms, robust=robust)
    assert all(distance_between(*pair, points) < 1e-3 for pair in zip(found, expected, strict=True))


def test_distinct_keeps_the_first_of_poses_that_repeat():
    shifted = [Similarity(translation=np.array([x, 0, 0])) for x in (0.0, 0.5, 1.2, 1.4)]
    turned = ORIGIN.update(np.array([0.1, 0, 0, 0, 0, 0]))
    assert degrees_between(turned, shifted[0]) == pytest.approx(np.degrees(0.1))
    poses = [*shifted, turned]
    assert distinct(poses, np.eye(3), lambda pose: 1.0) == [shifted[0], shifted[2]]
    assert distinct(range(5), np.eye(3), lambda pose: 1.0, degrees=3, pose_of=poses.__getitem__) == [0, 2, 4]


def test_a_placement_survives_json(random):
    placed = Placement(Path("a.ply"), any_pose(random), random.normal(size=(4, 3)), 2.0, details={"photos": 3})
    back = Placement.from_entry(json.loads(json.dumps(placed.entry())))
    assert distance_between(back.world_from_source, placed.world_from_source, back.probes) < 1e-12
    assert (back.source, back.size, back.details) == (placed.source, 2.0, {"photos": 3})
    refused = Placement.refused(Path("b.ply"), "no overlap").entry()
    assert Placement.from_entry(refused).entry() == refused
