"""`ns-splat demo`: its ray tracer, its room, and how it runs commands. A whole demo takes minutes, so none is run."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ns_splat.demo import inputs, room, stages
from ns_splat.demo.command import claim
from ns_splat.demo.gains import Results, instanced_by_kind
from ns_splat.demo.paints import plain
from ns_splat.demo.showing import table_of, write_pages
from ns_splat.demo.tracing import Solid, Thing, trace
from ns_splat.errors import InputError
from ns_splat.files.captures import read_capture
from ns_splat.files.splats import write_splat
from ns_splat.scene.blocks import joined
from ns_splat.scene.camera import Camera
from ns_splat.scene.instanced import InstancedScene, Template
from ns_splat.scene.similarity import Similarity
from tests import scenes
from tests.host.browsing import browser  # noqa: F401
from tests.test_docs import ROOT, commands


@pytest.mark.parametrize("kind", ["box", "drum", "ball"])
@pytest.mark.parametrize("seed", range(4))
def test_the_tracer_agrees_with_open3d(kind, seed):
    open3d, random = pytest.importorskip("open3d"), np.random.default_rng(seed)
    meshes = open3d.t.geometry.TriangleMesh
    mesh = {
        "box": lambda: meshes.create_box(2, 2, 2).translate([-1, -1, -1]),
        "drum": lambda: meshes.create_cylinder(1, 2, 400),
        "ball": lambda: meshes.create_sphere(1, 120),
    }[kind]()
    rotation = Rotation.random(random_state=seed).as_matrix()
    solid = Solid(kind, random.normal(size=3), random.uniform(0.5, 1.5, 3), plain((1, 1, 1)), rotation)
    pose = inputs.any_frame(random)
    # From far, from so near that some of it is behind the camera, and from inside.
    eye = solid.centre + [4, 3, 1.6, 0.2][seed] * solid.thing_from_unit @ [0.8, 0.5, 0.3]
    camera = Camera.looking_at(eye, solid.centre + 0.1, [0, 0, 1], 30.0, 48, 40).transformed(pose)
    sight = trace([Thing([solid], pose)], camera, lambda _, normals: normals)

    vertices = pose.apply(mesh.vertex.positions.numpy() @ solid.thing_from_unit.T + solid.centre)
    caster = open3d.t.geometry.RaycastingScene()
    caster.add_triangles(vertices.astype("f4"), mesh.triangle.indices.numpy().astype("u4"))
    rays = camera.rays(np.mgrid[:40, :48].reshape(2, -1)[::-1].T + 0.5) @ camera.camera_from_world.rotation
    cast = caster.cast_rays(np.hstack([camera.centre + 0 * rays, rays]).astype("f4"))
    depths, normals = cast["t_hit"].numpy(), cast["primitive_normals"].numpy()
    both = np.isfinite(depths) & (sight.labels == 1)
    assert both.sum() > 50 and (np.isfinite(depths) != (sight.labels == 1)).sum() <= 2
    assert np.quantile(np.abs(camera.project(sight.points[both])[1] / depths[both] - 1), 0.98) < 0.003
    assert np.quantile(np.einsum("ni,ni->n", sight.colours, normals)[both], 0.02) > 0.995


@pytest.fixture(scope="module")
def furnished():
    return room.Room.furnished(0)


def test_the_dusk_photos_of_the_two_ends_share_no_view(furnished):
    for side in (-1, 1):
        seen = np.vstack([trace(furnished.things, each.resized(24, 16)).points for each in room.facing_end(side, 5)])
        assert not any(camera.sees(seen).any() for camera in room.facing_end(-side, 5))


@pytest.fixture(scope="module")
def generated(tmp_path_factory, furnished):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(room, "_LENS", (36.0, 48, 32))
        patch.setattr(room.Room, "furnished", lambda _: furnished)
        inputs.write_inputs(folder, 0)
    return folder


def test_the_captures_hold_only_photos_and_the_truth_puts_them_in_one_room(generated):
    captures, truth = [read_capture(generated / name) for name in inputs.WALKS], Results(generated).truth
    assert [capture.points for capture in captures] == [None, None]
    given = np.array([shot.camera.centre for shot in captures[1].shots])
    walked = np.array([camera.centre for camera in room.walk(1, len(given))])
    assert np.allclose(truth[inputs.WALKS[1]].apply(given), walked) and np.abs(given - walked).max() > 1


def test_the_figures_follow_the_runs_files(browser, generated, furnished, tmp_path):  # noqa: F811
    """The runs are made up, with known errors."""
    results = Results(generated)
    sights = [trace(furnished.things, photo.camera) for photo in results.held_out]
    means, colours = (np.vstack([getattr(sight, name) for sight in sights]) for name in ("points", "colours"))
    good = scenes.laid(means, np.full_like(means, 0.04), 0.85 * colours)
    placed = {stages.MERGED: inputs.WALKS, stages.GROUNDED: inputs.DUSK}
    for stage, splat in zip(stages.STAGES, [good[:100], good[:200], good, good[::2], good[::2], good], strict=True):
        (generated / stage.run).mkdir(parents=True)
        write_splat(splat, generated / stage.run / "splat.ply")
        entries = []
        for name in placed.get(stage, ()):
            found = replace(results.truth[name], scale=results.truth[name].scale * (1.02 if name == "dusk-east" else 1))
            entry = {"source": name, "capture": None, "accepted": True, "probes": np.eye(3).tolist(), "size": 1}
            entries.append(entry | {"world_from_source": found.matrix.tolist()})
        facts = {"transforms": entries, "frame": {"source": "walk-1", "capture": None}}
        (generated / stage.run / "report.json").write_text(
            json.dumps(facts | {"bytes_before": 3e6, "bytes_after": 2e5})
        )

    gains = results.gains()
    merged, rebuilt, instanced, grounded = ([row[1:] for row in gain.rows] for gain in gains)
    assert float(merged[1][0].split()[0]) < 10 < 15 < float(merged[1][1].split()[0])
    assert merged[2] == ("300", f"{len(good):,}") and rebuilt[0] == (f"{len(good):,}", f"{len(good) // 2:,}")
    assert ("Instanced armchairs, of 8", "0", "0") in gains[2].rows and ("3.00 MB", "0.20 MB") in instanced
    assert [after for _, after in grounded] == ["0.000°, 0.000%", "0.000°, 2.000%"]
    assert table_of(gains).row_count == sum(len(gain.rows) for gain in gains)

    write_pages(generated, 0, gains)
    for width in (1200, 390):
        with browser.new_page(viewport={"width": width, "height": 700}) as page:
            page.goto((generated / "demo.html").as_uri())
            page.screenshot(path=tmp_path / f"{width}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.get_by_role("heading", name="With 50% of the Gaussians").is_visible()
            assert page.get_by_text("0.000°, 2.000%").is_visible()
            links = [
                [link.get_attribute("href") for link in part.locator("a").all()]
                for part in page.locator("section").all()
            ]
    assert links == [[stage.page, f"{stage.run}/report.html"] for stage in stages.STAGES[2:]]
    assert all((generated / page).is_file() for page, _ in links)
    grounded, rebuilt = ((generated / stage.page).read_text() for stage in (stages.GROUNDED, stages.REBUILT))
    assert grounded.count('"04.png"') == len(inputs.DUSK) != rebuilt.count('"04.png"')


@pytest.mark.parametrize(("shared", "found"), [(10, "0"), (90, "2")])
def test_an_object_counts_as_instanced_if_most_of_it_is(shared, found):
    means, poses = (
        np.random.default_rng(0).uniform(size=(100, 3)),
        [Similarity(translation=np.full(3, x)) for x in (0, 2, 4)],
    )
    chair = scenes.laid(means, 0.1 + 0 * means, means)
    rest = joined([chair[shared:].transformed(pose) for pose in poses])
    objects = [{"name": "chair", "world_from_object": pose.matrix, "bounds": [[0] * 3, [1] * 3]} for pose in poses]
    scene = InstancedScene(rest, (Template.of(chair[:shared], poses[:2]),))
    assert instanced_by_kind(scene, objects) == [("Instanced chairs, of 3", "0", found)]


def test_its_commands_are_those_of_the_manual():
    """Whose tests give them to the parser."""
    assert commands(ROOT / "docs/demo.md")[-len(stages.STAGES) :] == [stage.command.split() for stage in stages.STAGES]


def test_only_what_is_unfinished_or_out_of_date_runs_again(tmp_path, monkeypatch):
    ran = []

    def train(stage, folder, **facts):
        ran.append(stage)
        (folder / stage.run).mkdir(parents=True, exist_ok=True)
        (folder / stage.run / "report.json").write_text(json.dumps({"method": stage.method} | facts))
        os.utime(folder / stage.run / "report.json", (len(ran), len(ran)))

    def again():
        before = len(ran)
        stages.run_stages(stages.STAGES, tmp_path, since=0)
        return tuple(ran[before:])

    monkeypatch.setattr(stages.Stage, "train", train)
    assert again() == stages.STAGES and again() == ()
    train(stages.REBUILT, tmp_path)
    assert again() == (stages.INSTANCED, stages.GROUNDED)
    train(stages.GROUNDED, tmp_path, failures=["one was left out"])
    assert again() == (stages.GROUNDED,)


def test_a_command_that_fails_gives_its_reason_and_its_log(tmp_path):
    with pytest.raises(InputError, match=r"walk-1: .*walk-1\.log"):
        stages.FIRST.train(tmp_path)


def test_only_a_new_folder_or_the_same_demos_is_used(tmp_path):
    claim(tmp_path / "demo", 3)
    claim(tmp_path / "demo", 3)
    (tmp_path / "truth.json").write_text("mine")
    for name, seed, cause in [("demo", 4, "--seed 3"), ("", 3, "not a demo's"), ("truth.json", 3, "exists")]:
        with pytest.raises(InputError, match=cause):
            claim(tmp_path / name, seed)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["demo", "truth.json"]
