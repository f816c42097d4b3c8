"""Given transforms, their scores, and the cache that the methods share."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ns_splat.align.gauss_newton import Pivot
from ns_splat.align.given import read_starts
from ns_splat.align.placement import Placement, placement_facts
from ns_splat.align.score import errors, score_run
from ns_splat.errors import InputError
from ns_splat.files import cache
from ns_splat.files.captures import load_photos, read_capture, write_capture
from ns_splat.scene.similarity import Similarity
from tests import scenes

EYE = np.eye(4).tolist()


def test_errors_measure_what_was_changed():
    true = Similarity(translation=np.array([0.0, 4, 0]), scale=2.0)
    turned = Pivot(true.translation, 1).update(np.array([0, 0, np.radians(3), 0, 0, 0, np.log(1.02)])) @ true
    assert errors(turned, true, np.zeros((1, 3)), 1) == pytest.approx(
        {"rre": 3, "rse": 0.02, "rte": 0, "ate": 0, "position": 0}
    )
    shifted = Similarity(translation=np.array([0.2, 0, 0])) @ true
    assert errors(shifted, true, np.eye(3), 5) == pytest.approx(
        {"rre": 0, "rse": 0, "rte": 0.05, "ate": 0.2, "position": 0.02}
    )


@pytest.mark.parametrize("frame_is_an_input", [True, False])
def test_a_truth_without_the_results_frame_is_used_only_if_it_is_in_that_frame(tmp_path, frame_is_an_input):
    a_from_b = Pivot(np.zeros(3), 1).update(np.full(7, 0.3))
    world_from_a = Pivot(np.zeros(3), 1).update(np.full(6, 1.5))
    first = Placement(Path("/x/a.ply"), Similarity(), np.eye(3), 1.0)
    placements = [first] * frame_is_an_input + [Placement(Path("/x/b.ply"), a_from_b, np.eye(3), 1.0)]
    (tmp_path / "report.json").write_text(json.dumps(placement_facts(placements, first.source)))

    def score(**truth):
        matrices = {name: pose.matrix.tolist() for name, pose in truth.items()}
        (tmp_path / "truth.json").write_text(json.dumps({"world_from_source": matrices}))
        return score_run(tmp_path, tmp_path / "truth.json")

    assert score(a=world_from_a, b=world_from_a @ a_from_b)["accurate"] == score(b=a_from_b)["accurate"] == 1
    assert score(a=Similarity(), b=world_from_a @ a_from_b)["outlying"] == 1
    with pytest.raises(InputError, match=r"no entry for /x/a\.ply"):
        score(b=world_from_a @ a_from_b)


def starts(tmp_path, content, *inputs, encoding="utf-8"):
    (tmp_path / "start.json").write_text(json.dumps(content, ensure_ascii=False), encoding)
    return read_starts(tmp_path / "start.json", [[Path(path)] for path in inputs])


@pytest.mark.parametrize(
    "name", ["2", "café", "cafe\u0301", "café.compressed.ply", "b/café", "b\\café.compressed.ply", "b"]
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_input_is_named_by_its_position_or_part_of_its_path(tmp_path, name, encoding):
    found = starts(
        tmp_path, {"world_from_source": {name: EYE}}, "/x/2/a.ply", "/x/b/café.compressed.ply", encoding=encoding
    )
    assert [start is not None for start in found] == [False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"world_from_source": {"x": EYE}}, "fits several inputs"),
        ({"world_from_source": {"c": EYE}}, "is no input's"),
        ({"world_from_source": {"a": np.diag([1, 1, -1, 1]).tolist()}}, "not a rotation"),
        (
            {"point_pairs": {"a": {"source": [[0, 0, 0], [1, 1, 1], [2, 2, 2]], "world": np.eye(3).tolist()}}},
            "one line",
        ),
        ({"point_pairs": {"a": {"source": [[0, 0, 0]]}}}, "'world' is missing"),
        ({"a": EYE}, "expected an object"),
    ],
)
def test_a_start_that_cannot_be_used_says_why(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        starts(tmp_path, content, "/x/a.ply", "/x/b.ply")


def test_the_cache_goes_by_content_survives_damage_and_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("NS_SPLAT_CACHE", str(tmp_path))
    calls = []

    def ask(pose):
        return cache.cached("test", [pose, "setting"], lambda: calls.append(1) or {"matrix": pose.matrix})["matrix"]

    assert [ask(Similarity(scale=scale))[0, 0] for scale in (1.0, 2.0, 1.0)] == [1, 2, 1]
    assert len(calls) == 2
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:50])
    assert ask(Similarity(scale=2.0))[0, 0] == 2
    (tmp_path / "mine.npz").write_bytes(b"x" * 1000)
    monkeypatch.setattr(cache, "MAX_BYTES", 500)
    ask(Similarity(scale=3.0))
    assert sum(path.stat().st_size for path in tmp_path.glob("test-*")) <= 500
    assert (tmp_path / "mine.npz").exists()


def test_written_captures_keep_clashing_names_apart_and_inside(tmp_path):
    photos = scenes.generated()[0][:3]
    renamed = [replace(p, name=name) for p, name in zip(photos, ["a/../../../x", "a/_/_/_/X.png", "/x"], strict=True)]
    write_capture(tmp_path / "in" / "views", renamed[:2], renamed[2:])
    train, held_out = (load_photos(shots, 10**6) for shots in read_capture(tmp_path / "in" / "views").split(8))
    assert len(list((tmp_path / "in" / "views").rglob("*.png"))) == 3
    assert sorted(p.rgb.tobytes() for p in train) == sorted(p.rgb.tobytes() for p in photos[:2])
    assert np.array_equal(held_out[0].rgb, photos[2].rgb)
