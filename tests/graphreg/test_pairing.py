"""Which pairs of many splats are registered."""

from dataclasses import replace

import numpy as np
import pytest

from ns_graphreg.matching.pairing import Pairing
from ns_graphreg.scene_graph.nodes import Nodes, SceneGraph


def street(places):
    """Splats that share half of their keypoints with those at the next place."""
    looks = np.random.default_rng(0).normal(size=(100 * max(places) + 200, 32)).astype(np.float32)
    looks /= np.linalg.norm(looks, axis=1, keepdims=True)
    nodes = (replace(Nodes.none(), descriptors=looks[100 * place :][:200]) for place in places)
    return [SceneGraph(keypoints=each) for each in nodes]


def tried(places, graphs, at_once=1):
    pairing, pairs = Pairing(graphs), []
    while batch := pairing.take(at_once):
        pairs += batch
        pairing.joined.update(*((a, b) for a, b in batch if abs(places[a] - places[b]) == 1))
    assert len(set(pairs)) == len(pairs)
    return pairing.joined, pairs


def test_a_shuffled_street_takes_about_one_pair_a_splat():
    places = np.random.default_rng(1).permutation(12).tolist()
    joined, pairs = tried(places, street(places))
    assert len(joined) == 12 and len(pairs) <= 13


@pytest.mark.parametrize("at_once", [1, 8])
def test_a_stranger_meets_every_joined_splat_and_affinity_is_only_a_hint(at_once):
    places = [0, 3, 1, 9, 2, 4]
    for graphs in (street(places), street([0, 9, 4, 1, 7, 2]), [SceneGraph()] * 6):
        joined, pairs = tried(places, graphs, at_once)
        assert joined == {0, 1, 2, 4, 5}
        assert {a + b - 3 for a, b in pairs if 3 in (a, b)} == joined


def test_a_splat_with_a_start_meets_the_first_one_before_its_lookalikes():
    assert Pairing(street([0, 1, 2, 3]), started=[0, 3]).take(1) == [(0, 3)]
