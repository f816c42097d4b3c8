"""Whole registrations, through the Python interface."""

import numpy as np
import pytest

from ns_graphreg.graph import build_graph, quick_graph
from ns_graphreg.pair import Pair
from ns_graphreg.parts import Part
from ns_graphreg.register import register
from ns_graphreg.scene_graph.nodes import Nodes, SceneGraph
from ns_graphreg.thresholds import PairOptions
from ns_graphreg.verification.mirror import mirrored_part
from ns_splat.align.gauss_newton import Pivot
from ns_splat.align.score import errors
from ns_splat.files.splats import write_splat
from ns_splat.scene.similarity import Similarity
from tests.graphreg import yard
from tests.test_docs import ROOT, blocks


def registered(*parts, **options):
    return register(parts, [build_graph(part, None) for part in parts], **options)


def check(found, true, part, degrees=0.2, share=0.003):
    error = errors(found, true, part.probes, part.size)
    assert error["rre"] < degrees and max(error["rse"], error["position"]) < share, error


def test_a_chain_of_three_in_any_frames_and_exposures(device):
    frames = [yard.frame(1, shift=4e6), yard.frame(2, 9.0), yard.frame(3, 0.1)]
    spans = [(-3, -0.1, 1.0), (0.1, 3, 0.7), (-1.7, 1.7, 0.85)]
    parts = [yard.part(*span[:2], seed, frames[seed], device=device, gain=span[2]) for seed, span in enumerate(spans)]
    layout = registered(*parts)
    assert sorted(layout.used) == [(0, 2), (1, 2)]
    for index in (1, 2):
        check(layout.poses[index], frames[0].inverse() @ frames[index], parts[index])
        assert layout.gains[index] == pytest.approx([1 / spans[index][2]] * 3, rel=0.03)


def test_patches_alone_register(device):
    true = yard.frame(4)
    parts = yard.part(-3, 1.5, 0, device=device), yard.part(-1.5, 3, 1, true, device=device)
    graphs = tuple(SceneGraph(patches=build_graph(part, None).patches) for part in parts)
    check(Pair(*parts, graphs).register().fixed_from_moving, true, parts[1])


def test_full_graphs_are_built_only_where_quick_ones_fail_and_no_pair_is_tried_twice(device, monkeypatch):
    frames = [None, yard.frame(12), yard.frame(13)]
    parts = [yard.part(-2, 2, seed, frame, photos=5, device=device) for seed, frame in enumerate(frames)]
    graphs, asked = [*map(quick_graph, parts[:2]), SceneGraph()], []
    monkeypatch.setattr("ns_graphreg.pair.patches_of", lambda _: Nodes.none())

    def full_graphs(some):
        asked.append([parts.index(part) for part in some])
        return [build_graph(part, None) for part in some]

    layout = register(parts, graphs, full_graphs=full_graphs)
    assert asked == [[0, 2]] and [bool(len(graph.patches)) for graph in layout.graphs] == [True, False, True]
    for index in (1, 2):
        check(layout.poses[index], frames[index], parts[index])
    monkeypatch.setattr(Pair, "register", None)
    again = register(parts, graphs, full_graphs=full_graphs)
    assert np.array_equal(again.poses[2].matrix, layout.poses[2].matrix)


def test_rigid_keeps_the_scale_and_aligned_splats_stay(device):
    true = yard.frame(5, 1.0)
    parts = (
        yard.part(-3, 1, 0, device=device),
        yard.part(-1, 3, 1, true, device=device),
        yard.part(-2, 2, 2, device=device),
    )
    poses = registered(*parts, options=PairOptions(rigid=True)).poses
    check(poses[1], true, parts[1])
    assert poses[1].scale == 1
    assert np.array_equal(poses[2].matrix, np.eye(4))
    empty = SceneGraph()
    found = (
        Pair(*parts[:2], (empty, empty), PairOptions(rigid=True))
        .register(Similarity(scale=1.015) @ true)
        .fixed_from_moving
    )
    assert found.scale == 1


def test_another_place_is_refused_even_with_a_start(device):
    parts = yard.part(-2, 2, 0, device=device), yard.part(-2, 2, 1, place=1, device=device)
    layout = registered(*parts, starts=[None, Similarity()])
    assert list(layout.poses) == [0]
    assert "no place was found" in layout.reason(1)


def test_a_symmetric_place_needs_a_start(device):
    true = yard.frame(6)
    parts = [yard.part(-2, 2, seed, frame, device=device, symmetric=True) for seed, frame in enumerate([None, true])]
    assert "several ways, two of them 180 degrees" in registered(*parts).reason(1)
    rough = Pivot(np.zeros(3), 2).update(np.full(7, 0.1)) @ true
    check(registered(*parts, starts=[None, rough]).poses[1], true, parts[1])


def test_a_mirror_image_is_refused_as_such_without_building_full_graphs(device):
    """Turned over, its floor fits the other's exactly, and its chosen views show both sides of that."""
    mirrored = mirrored_part(yard.part(-2, 2, 2, yard.frame(2), device=device))
    parts = yard.part(-2, 2, 0, photos=4, device=device), Part(mirrored.gaussians)
    layout = register(parts, list(map(quick_graph, parts)), full_graphs=pytest.fail)
    assert layout.refusal(1).mirrored and "mirror image" in layout.reason(1)


def test_the_manuals_examples(tmp_path, monkeypatch):
    example = "".join(blocks(ROOT / "docs/graphreg.md", "python"))
    monkeypatch.chdir(tmp_path)
    frame = yard.frame(10)
    write_splat(yard.splat(-2, 1, 0), tmp_path / "a.ply")
    write_splat(yard.splat(-1, 2, 1).transformed(frame.inverse()), tmp_path / "b.ply")
    exec(example, names := {})
    check(names["layout"].poses[1], frame, names["parts"][1])
    check(names["result"].placements[1].world_from_source, frame, names["parts"][1])
