"""What a merge keeps, drops and leaves untouched, and the bending of a splat that has drifted."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import ns_graphreg
from ns_graphreg.drift.bending import best_similarity, find_drift
from ns_graphreg.fusion.selection import select
from ns_graphreg.fusion.supervision import views_of
from ns_graphreg.fusion.union import Placed, union
from ns_graphreg.parts import Part
from ns_graphreg.thresholds import DRIFT, FUSION
from ns_splat.align.deformation import Deformation
from ns_splat.align.distances import distance_between
from ns_splat.align.gauss_newton import Pivot
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.scene.camera import Camera
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.shapes import axes
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.stand_ins import rendered_photos
from tests import scenes
from tests.graphreg import yard


def placed(gaussians, seed):
    """With photos of just these Gaussians."""
    photos = yard.part(-2, 2, seed, photos=7).photos
    photos = [replace(photo, rgb=as_bytes(render(gaussians, photo.camera).image)) for photo in photos]
    return Placed(gaussians, [photo.camera for photo in photos], photos, [])


def with_ball(seed, x):
    """The place with a bright ball on its floor, whose Gaussians are the last 600."""
    directions = np.random.default_rng(seed).normal(size=(600, 3))
    points = [x, -0.1, 0.3] + 0.3 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    ball = scenes.laid(points.astype("f4"), np.full((600, 3), 0.03, "f4"), np.tile(np.float32([1, 1, 0]), (600, 1)))
    return union([yard.splat(-2, 2, seed).to("cpu"), ball.to("cpu")])


def test_a_thing_that_has_moved_stays_whole_where_the_first_visit_saw_it():
    parts = [placed(with_ball(0, -0.8), 0), placed(with_ball(1, 0.8), 1)]
    first, second = evidence = select(parts, FUSION)
    upper = [part.gaussians.means[-600:, 2] > 0.2 for part in parts]
    assert first.dropped[-600:][upper[0]].float().mean() < 0.02
    assert second.dropped[-600:][upper[1]].float().mean() > 0.95
    for view in views_of(parts, "12", evidence, FUSION)[0]:
        columns, rows = view.camera.project([[-0.8, -0.1, 0.3], [0.8, -0.1, 0.3]])[0].astype(int).T
        if view.name.startswith("1"):
            assert view.mask is None
        else:
            assert not view.mask[rows, columns].any() and view.mask.mean() > 0.85


@pytest.mark.parametrize("sharp", [0, 1])
def test_the_sharper_splat_wins_in_either_order(sharp):
    fine = yard.splat(-2, 2, 0).to("cpu")
    coarse = yard.splat(-2, 2, 1).to("cpu")
    coarse = replace(coarse, log_scales=coarse.log_scales + 0.5)
    parts = [placed(gaussians, seed) for seed, gaussians in enumerate([coarse, fine] if sharp else [fine, coarse])]
    shares = [float(each.dropped.float().mean()) for each in select(parts, FUSION)]
    assert shares[sharp] < 0.05 and shares[1 - sharp] > 0.6


def test_a_bare_splat_loses_its_smear_on_the_other_s_sharp_surface_and_keeps_what_it_alone_has():
    west, east = yard.splat(-3, 0, 0).to("cpu"), yard.splat(0, 3, 1).to("cpu")
    smear = yard.splat(0, 3, 2).to("cpu")[::40]
    smear = replace(smear, log_scales=smear.log_scales + 2, sh=torch.zeros_like(smear.sh))
    parts = [Placed(each, around(Part(each)), [], []) for each in (union([west, smear]), east)]
    first, second = select(parts, FUSION)
    assert first.dropped[len(west) :].float().mean() > 0.8
    assert first.dropped[: len(west)].float().mean() < 0.05 and second.dropped.float().mean() < 0.05


@pytest.mark.parametrize("photographed", [False, True])
def test_a_wall_gives_way_to_a_photo_from_behind_it_but_not_to_a_chosen_view(photographed):
    y, z = np.mgrid[-1.5:1.6:0.25, 0:2.6:0.25].reshape(2, -1)
    points = np.stack([np.full_like(y, -3), y, z], axis=1).astype("f4")
    wall = scenes.laid(points, np.tile(np.float32([0.01, 0.2, 0.2]), (len(y), 1)), np.full_like(points, 0.7))
    west, east = union([yard.splat(-3, 1, 0).to("cpu"), wall.to("cpu")]), yard.splat(-1, 3, 1).to("cpu")
    inside = [Camera.looking_at([3, side, 1.5], [-3, 0, 1], [0, 0, 1], 260.0, 320, 240) for side in (-1, 1)]
    behind = Camera.looking_at([-3.6, 0, 2], [1, 0, 0], [0, 0, 1], 600.0, 320, 240)
    photos = rendered_photos(east, [behind]) if photographed else []
    parts = [Placed(west, inside, [], []), Placed(east, [behind, *around(Part(east))], photos, [])]
    evidence = select(parts, FUSION)
    merged = union([each.kept() for each in evidence])
    hole = render(west, inside[0]).alpha - render(merged, inside[0]).alpha
    assert (hole > 0.5).any() == photographed
    if not photographed:  # Training on that view would wear the wall away.
        views = views_of(parts, "12", evidence, FUSION)[0]
        assert all(view.mask.mean() < 0.1 for view in views if view.name == "2-view-000.png")


def test_what_one_bare_file_alone_shows_comes_out_bit_for_bit(tmp_path, monkeypatch):
    """The choices are made on a subsample, as they are for a splat of millions."""
    monkeypatch.setattr("ns_splat.scene.subsample.subsampled.__wrapped__.__defaults__", (5000,))
    monkeypatch.setattr("ns_graphreg.parts.Part.cameras", property(around))
    west = yard.splat(-3, 0.8, 0)
    write_splat(west, tmp_path / "west.ply")
    write_splat(yard.splat(-0.8, 3, 1), tmp_path / "east.ply")
    splats = [tmp_path / "west.ply", tmp_path / "east.ply"]
    result = ns_graphreg.run(splats=splats, output_dir=tmp_path, device="cpu", max_num_iterations=30)
    merged = read_splat(result.folder / "splat.ply")
    alone = west[west.means[:, 0] < -1.3]
    same = merged[KDTree(merged.means).query(alone.means)[1]]
    for name, values in alone.parameters().items():
        np.testing.assert_allclose(getattr(same, name), values, rtol=0, atol=1e-12)
    shared = [(np.abs(splat.means[:, 0]) < 0.5).sum() for splat in (merged, west)]
    assert 0.9 * shared[1] < shared[0] < 1.4 * shared[1]


def around(part):
    middle = float(part.gaussians.means[:, 0].mean())
    return [photo.camera for photo in yard.part(middle - 1, middle + 1, 0, photos=9).photos]


def sagging(amount):
    """Turns each place about y by `amount` times its x."""
    flat = Deformation.over(yard.splat(-3, 3, 0).means.astype(float), 40, Similarity())
    poses = (Pivot(node / 2, 1).update(np.array([0, amount * node[0], 0, 0, 0, 0])) for node in flat.nodes)
    return replace(flat, poses=tuple(poses))


def test_drift_is_undone_and_a_straight_splat_is_not_bent():
    frame = yard.frame(3)
    fixed, straight = yard.part(-3, 3, 0), yard.part(-3, 3, 1)
    sagged = Placed.of(straight, sagging(0.025))
    moved = Placed.of(Part(sagged.gaussians, sagged.photos), frame.inverse())
    moving = Part(moved.gaussians, given_cameras=moved.cameras)
    true = straight.gaussians.numpy().means
    gaps = np.linalg.norm(sagged.gaussians.numpy().means - true, axis=1)
    mended = Placed.of(moving, find_drift(moving, frame, [fixed]))
    assert np.linalg.norm(mended.gaussians.numpy().means - true, axis=1).mean() < gaps.mean() / 3
    for camera, right in zip(mended.cameras, straight.cameras, strict=True):
        assert np.abs(camera.project(true)[0] - right.project(true)[0])[right.sees(true)].mean() < 1
    assert find_drift(straight, Similarity(), [fixed]) is None


@pytest.mark.parametrize("rigid", [False, True])
def test_a_run_bends_a_splat_with_its_photos_unless_it_is_rigid(tmp_path, rigid):
    sagged = Placed.of(yard.part(-3, 3, 1), sagging(0.025))
    shots = [replace(photo, rgb=as_bytes(render(sagged.gaussians, photo.camera).image)) for photo in sagged.photos]
    parts = {"straight": yard.part(-3, 3, 0), "sagged": Part(sagged.gaussians, shots[1:], shots[:1])}
    runs = [yard.write_run(tmp_path / name, part) for name, part in parts.items()]
    options = {"ablation": {"nodes": "keypoints"}, "max_num_iterations": 2, "rigid": rigid}
    result = ns_graphreg.run(splats=runs, output_dir=tmp_path, device="cpu", **options)
    assert result.report["bent"] == [False, not rigid]


@pytest.mark.parametrize(("photos", "rigid"), [(True, False), (False, True)])
def test_dense_matches_refit_a_similarity(photos, rigid):
    true = yard.frame(4, 1.0)
    fixed, moving = yard.part(-3, 2, 0), yard.part(-2, 3, 1, true)
    moving = moving if photos else Part(moving.gaussians, given_cameras=moving.cameras)
    rough = Pivot(np.zeros(3), 2).update(np.full(6 if rigid else 7, 0.015)) @ true
    found = best_similarity(fixed, moving, rough, rigid, DRIFT)
    assert distance_between(found, true, moving.probes) < distance_between(rough, true, moving.probes) / 5
    assert (found.scale == 1) == rigid


def test_a_deformation_whose_nodes_agree_is_their_similarity():
    part, frame = yard.part(-1, 1, 0, photos=2), yard.frame(2, shift=4e6)
    shiny = part.gaussians.with_sh_degree(2)
    shiny = replace(shiny, sh=shiny.sh + torch.rand(shiny.sh.shape, generator=torch.Generator().manual_seed(0)))
    part = replace(part, gaussians=shiny)
    found, true = (Placed.of(part, pose) for pose in (Deformation.over(part.probes, 8, frame), frame))
    moved = found.gaussians.with_origin(true.gaussians.origin)
    for ours, theirs in (moved.means, true.gaussians.means), (moved.sh, true.gaussians.sh):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    torch.testing.assert_close(axes(moved), axes(true.gaussians))
    np.testing.assert_allclose(found.cameras[0].centre, true.cameras[0].centre, atol=1e-4, rtol=0)
