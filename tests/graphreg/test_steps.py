"""The steps of registration and merging, each by itself."""

import itertools
from dataclasses import replace

import networkx
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ns_graphreg.fusion.union import exposed
from ns_graphreg.fusion.voxels import voxel_merged
from ns_graphreg.matching import pose_graph
from ns_graphreg.matching.candidates import Matches, match_objects
from ns_graphreg.matching.cliques import CliqueSearch
from ns_graphreg.matching.maximum_clique import maximum_clique
from ns_graphreg.rgbd import Rgbd
from ns_graphreg.scene_graph.nodes import Nodes
from ns_graphreg.scene_graph.objects import generalised_iou
from ns_graphreg.thresholds import FUSION, PAIR, PairOptions
from ns_graphreg.verification.mirror import mirrored_part
from ns_graphreg.verification.overlap import Overlap, local_mean
from ns_graphreg.verification.refinement import refine
from ns_splat.align.distances import distance_between
from ns_splat.align.gauss_newton import Pivot
from ns_splat.scene.camera import Camera
from ns_splat.scene.rendering import render
from ns_splat.scene.shapes import axes
from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.graphreg import yard


def nodes(positions, scale=1.0, descriptors=None):
    count = len(positions)
    descriptors = np.zeros((count, 0), "f4") if descriptors is None else descriptors
    return Nodes(positions, np.full(count, scale), np.full(count, 0.01 * scale), np.zeros((count, 2, 3)), descriptors)


@pytest.mark.parametrize("seed", range(5))
def test_the_clique_is_as_large_as_networkx_finds(seed):
    graph = networkx.gnp_random_graph(40, 0.3 + 0.12 * seed, seed)
    found = maximum_clique(networkx.to_numpy_array(graph, dtype=bool), PAIR.matching.max_branches)
    assert all(graph.has_edge(*pair) for pair in itertools.combinations(found, 2))
    assert len(found) == networkx.max_weight_clique(graph, None)[1]


def test_a_graph_that_defeats_the_bound_gets_the_largest_clique_so_far():
    hard = networkx.complement(networkx.disjoint_union_all([networkx.cycle_graph(5)] * 9))
    adjacency = networkx.to_numpy_array(hard, dtype=bool)
    found = maximum_clique(adjacency, PAIR.matching.max_branches)
    assert len(found) == 18 and all(hard.has_edge(*pair) for pair in itertools.combinations(found, 2))
    assert len(maximum_clique(adjacency, 5)) == 5


@pytest.mark.parametrize(("seed", "rigid"), [(0, False), (1, False), (2, False), (3, True)])
def test_cliques_find_each_similarity_among_wrong_matches_but_no_mirror(seed, rigid):
    random, first = np.random.default_rng(seed), yard.frame(seed, 1.0 if rigid else None)
    second = yard.frame(seed + 9, first.scale)
    moving = random.normal(size=(400, 3))
    fixed = first.apply(random.normal(size=(400, 3)))
    fixed[:20], fixed[20:34], fixed[34:60] = (
        first.apply(moving[:20]),
        second.apply(moving[20:34]),
        first.apply(-moving[34:60]),
    )
    found = CliqueSearch(Matches(nodes(fixed, first.scale), nodes(moving)), PairOptions(rigid)).best(5)
    for hypothesis, true in zip(found[:2], (first, second), strict=True):
        assert distance_between(hypothesis.fixed_from_moving, true, moving) < 1e-2 * true.scale


def test_a_histogram_tells_equal_objects_apart_by_their_neighbours():
    positions = np.array([[x + dx, dy, 0.0] for x in range(0, 60, 10) for dx, dy in ((0, 0), (1, 0), (0, 1), (1, 1))])
    looks = np.eye(24, dtype="f4")
    looks[::4] = looks[0]  # Six equal chairs, each among three things of its own.
    objects = nodes(positions, descriptors=looks)

    def chairs_found(hops):
        matches = match_objects(objects, objects, hops, PAIR.matching)[:24]
        right = (matches.fixed.positions == matches.moving.positions).all(axis=1)
        return right.sum() - 18

    assert chairs_found(3) == 6 > chairs_found(0)


def test_local_means_and_shrunk_views_are_torchs_pooling():
    random = torch.Generator().manual_seed(0)
    rgb = torch.rand(23, 30, 3, generator=random)
    layers, camera = rgb.permute(2, 0, 1), yard.part(-1, 1, 0, photos=2).cameras[0].resized(30, 23)
    torch.testing.assert_close(local_mean(layers), F.avg_pool2d(layers, 9, 1, 4))
    small = Rgbd(camera, rgb, rgb[..., 0], torch.ones(23, 30, dtype=torch.bool)).shrunk(4)
    torch.testing.assert_close(small.rgb.permute(2, 0, 1), F.avg_pool2d(layers, 4))
    torch.testing.assert_close(small.depth, small.rgb[..., 0])


def test_a_far_sky_that_glimmers_through_a_wall_hardly_moves_its_depth():
    both = scenes.laid(
        np.float32([[0, 0, 1], [0, 0, 40]]), np.float32([[9, 9, 0.01], [400, 400, 1]]), np.ones((2, 3), "f4")
    )
    both.logit_opacities[:] = np.log(0.98 / 0.02)
    view = Rgbd.of(both.to("cpu"), Camera(Similarity(), 16, 16, 8, 8, 16, 16))
    assert view.solid.all() and 1 < view.depth.min() <= view.depth.max() < 1.1  # The mean is 1.8.


def test_generalised_iou():
    box = np.array([[0.0, 0, 0], [2, 1, 1]])
    shifts = [generalised_iou(box, box + np.array([x, 0, 0])) for x in (0, 1, 2, 6)]
    assert shifts == pytest.approx([1, 1 / 3, 0, -1 / 2])


@pytest.mark.parametrize("seed", range(2))
def test_rendering_refines_despite_another_exposure(seed, device):
    true = yard.frame(seed)
    fixed, moving = yard.part(-3, 1, 1, device=device), yard.part(-1, 3, 2, true, device=device, gain=0.6)
    found = Pivot(np.zeros(3), 2).update(np.random.default_rng(seed).normal(size=7) * 0.015) @ true
    assert distance_between(found, true, moving.probes) > 0.04
    for factor in (4, 2):
        found = refine(Overlap.at(fixed, moving, found, 3, PAIR.rendering), found, factor, 5, rigid=False)[0]
    assert distance_between(found, true, moving.probes) < 0.008


def test_the_pose_graph_drops_a_wrong_edge_even_if_it_is_the_strongest():
    poses, points = [Similarity(), *map(yard.frame, range(4))], np.random.default_rng(0).normal(size=(30, 3))

    def edge(fixed, moving, weight=1.0, error=0.0):
        wrong = Pivot(np.zeros(3), 1).update(np.full(7, error)) @ poses[moving]
        return pose_graph.Edge(
            fixed, moving, poses[fixed].inverse() @ wrong, weight, poses[moving].inverse().apply(points)
        )

    edges = [edge(0, 1), edge(1, 2), edge(2, 3), edge(0, 2, error=0.003), edge(1, 3), edge(0, 3, 1.5, error=0.4)]
    found, kept = pose_graph.solve(edges, rigid=False)
    assert found.keys() == {0, 1, 2, 3}
    assert edges[-1] not in kept and len(kept) == 5
    assert max(edge.gap(found) for edge in kept) < 0.7 * edges[3].gap(dict(enumerate(poses)))


def test_voxels_keep_the_first_two_moments_and_join_only_duplicates():
    one = yard.splat(-1, 0, 0).to("cpu")
    both = one[torch.arange(len(one)).repeat(2)]
    both.means[len(one) :] += 1e-4
    merged, weights = voxel_merged(both, torch.ones(len(both)), FUSION)
    assert 0.3 * len(one) < len(merged) < 1.05 * len(one)

    def moments(gaussians, weights):
        shapes, means = axes(gaussians), gaussians.means
        return weights @ torch.cat([means, (shapes @ shapes.mT + means[:, :, None] * means[:, None]).flatten(1)], 1)

    torch.testing.assert_close(moments(merged, weights), moments(both, torch.ones(len(both))), rtol=1e-3, atol=0.05)


def test_exposure_scales_every_direction_of_view():
    part = yard.part(-1, 1, 0, photos=2)
    shiny = part.gaussians.with_sh_degree(2)
    shiny = replace(shiny, sh=shiny.sh + 0.05 * torch.randn(shiny.sh.shape, generator=torch.Generator().manual_seed(0)))
    gain, camera = np.array([0.5, 1.0, 1.3]), part.cameras[0]
    torch.testing.assert_close(
        render(exposed(shiny, gain), camera).image, render(shiny, camera).image * torch.tensor(gain).float()
    )


def test_a_mirrored_part_renders_the_same_pictures_flipped():
    part = yard.part(-1, 1, 0, yard.frame(1, shift=4e6), photos=2)
    shiny = part.gaussians.with_sh_degree(3)
    noise = 0.1 * torch.randn(shiny.sh.shape, generator=torch.Generator().manual_seed(0))
    part = replace(part, gaussians=replace(shiny, sh=shiny.sh + noise))
    assert (mirrored_part(part).views[0].rgb.flip(1) - part.views[0].rgb).abs().mean() < 1e-3
