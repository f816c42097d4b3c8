"""A pose that the renders favour, against the votes of the matches."""

from types import SimpleNamespace

import numpy as np
import pytest

from ns_graphreg.matching.candidates import Matches
from ns_graphreg.scene_graph.nodes import Nodes
from ns_graphreg.thresholds import PAIR
from ns_graphreg.verification.agreement import Agreement
from ns_graphreg.verification.verdict import Registration, verdict
from ns_graphreg.verification.verifier import Candidate, Verifier
from ns_splat.scene.similarity import Similarity


@pytest.mark.parametrize("ncc, votes, accepted", [(0.5, 12, False), (0.5, 40, True), (0.8, 12, True)])
def test_a_weak_fit_is_refused_if_its_matches_point_elsewhere(ncc, votes, accepted, monkeypatch):
    monkeypatch.setattr("ns_graphreg.verification.verdict._polished", lambda _, best: best.pose)
    points, ones = np.random.default_rng(0).normal(size=(80, 3)), np.ones(80)
    pose = Similarity(translation=np.array([5.0, 0, 0]))
    sides = np.vstack([pose.apply(points[:votes]), points[votes:] - 5]), points
    matches = Matches(*(Nodes(side, ones, 0.01 * ones, np.zeros((80, 2, 3)), side[:, :0]) for side in sides))
    part = SimpleNamespace(probes=points, size=4.0)
    candidate = Candidate(pose, Agreement(0.5, ncc, 0.0, np.ones(3), points))
    assert isinstance(verdict(Verifier(part, part, PAIR, candidates=[candidate]), matches), Registration) == accepted
