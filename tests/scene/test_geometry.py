from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import render
from ns_splat.scene.shapes import axes, factored
from ns_splat.scene.similarity import Similarity

CAMERA = Camera.looking_at([1, -4, 2], [0, 0, 0], [0, 0, 1], 50, 48, 40)


def random_similarity(seed):
    random = np.random.default_rng(seed)
    return Similarity(Rotation.random(random_state=seed).as_matrix(), random.normal(size=3), np.exp(random.normal()))


def random_gaussians(seed, count=80):
    random = np.random.default_rng(seed)
    means, scales, wxyz, opacities, sh = (
        random.normal(size=(count, *shape)).astype(np.float32) for shape in ((3,), (3,), (4,), (), (3, 16))
    )
    return Gaussians(means, 0.6 * scales - 2, wxyz, opacities, 0.4 * sh).to("cpu")


@pytest.mark.parametrize("seed", range(5))
def test_similarities_compose_as_their_matrices_do(seed):
    a, b = random_similarity(seed), random_similarity(seed + 100)
    assert np.allclose((a @ b).matrix, a.matrix @ b.matrix)
    assert np.allclose(a.inverse().matrix, np.linalg.inv(a.matrix))
    assert np.allclose(Similarity.from_matrix(a.matrix).matrix, a.matrix)


@pytest.mark.parametrize("diagonal", [(1, 1, -1, 1), (1, 2, 1, 1), (0, 0, 0, 1), (1, 1, 1, 2), (1, 1, np.nan, 1)])
def test_other_matrices_are_not_similarities(diagonal):
    with pytest.raises(ValueError, match="matrix"):
        Similarity.from_matrix(np.diag(diagonal))


@pytest.mark.parametrize(("seed", "offset"), [(0, 0), (1, 0), (2, 0), (3, 5e6)])
def test_moving_gaussians_and_camera_together_changes_no_picture(seed, offset):
    gaussians, moved = random_gaussians(seed), Similarity(translation=np.full(3, offset)) @ random_similarity(seed)
    after = gaussians.transformed(moved)
    assert after.origin.any() == bool(offset)
    difference = render(after, CAMERA.transformed(moved)).image - render(gaussians, CAMERA).image
    assert difference.abs().mean() < 1e-5


def test_a_gaussian_is_drawn_where_the_camera_projects_it():
    point = np.array([[0.4, 0.2, -0.3]])
    gaussian = replace(random_gaussians(0, 1), means=torch.tensor(point).float(), log_scales=torch.full((1, 3), -2.0))
    camera = replace(CAMERA, cx=20.0, cy=23.0)
    alpha = render(gaussian, camera).alpha.numpy()
    found = [np.average(np.indices(alpha.shape)[axis] + 0.5, weights=alpha) for axis in (1, 0)]
    assert np.allclose(found, camera.project(point)[0][0], atol=0.02)


def test_covariances_survive_factoring():
    gaussians = random_gaussians(4, 500)
    rotations = Rotation.from_quat(gaussians.wxyz[:, [1, 2, 3, 0]]).as_matrix()
    expected = rotations * np.exp(2 * gaussians.log_scales.numpy())[:, None] @ rotations.transpose(0, 2, 1)
    assert np.allclose(axes(gaussians) @ axes(gaussians).mT, expected, atol=1e-6)
    log_scales, wxyz = factored(torch.tensor(expected).float())
    again = axes(replace(gaussians, log_scales=log_scales, wxyz=wxyz))
    assert np.allclose(again @ again.mT, expected, atol=1e-6)


def test_degenerate_covariances_give_finite_shapes():
    line = torch.tensor([1.0, 2, 3])
    covariances = torch.stack([torch.zeros(3, 3), torch.eye(3), line[:, None] * line, torch.eye(3) * 1e-20])
    log_scales, wxyz = factored(covariances)
    assert log_scales.isfinite().all()
    assert torch.allclose(wxyz.norm(dim=1), torch.ones(4))
