"""`.instgs`, and glTF with shared meshes."""

import io
import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ns_splat import cli
from ns_splat.errors import InputError
from ns_splat.files.runs import load_scene, load_splat
from ns_splat.files.splats import read_scene, read_splat, write_shared_meshes, write_splat
from ns_splat.scene.instanced import InstancedScene
from tests.files.splat_builders import assert_same, assert_sound, random_splat
from tests.instgs.builders import random_scene


def test_a_scene_that_could_not_be_read_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("ns_splat.files.splats.instanced.MAX_INSTANCES", 4)
    with pytest.raises(InputError, match="more than 4 instances"):
        write_splat(random_scene(), tmp_path / "a.instgs")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def saved(tmp_path):
    write_splat(random_scene(), tmp_path / "a.instgs", exact=True)
    return tmp_path / "a.instgs"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    if name.endswith(".json"):
        members[name] = json.dumps(change(json.loads(members[name])))
    else:
        np.save(buffer := io.BytesIO(), change(np.load(io.BytesIO(members[name]))))
        members[name] = buffer.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for each, content in members.items():
            archive.writestr(each, content)


@pytest.mark.parametrize(("origin", "background"), [((0, 0, 0), 60), ((5e5, 4e6, 100.0), 0)])
def test_it_comes_back_as_it_was(tmp_path, origin, background):
    scene = random_scene(0, origin, background)
    scene = replace(scene, background=replace(scene.background, antialiased=True))
    write_splat(scene.to("cpu"), tmp_path / "a.INSTGS", exact=True)
    found = load_scene(tmp_path / "a.INSTGS")
    assert [each.label for each in found.templates] == ["toy [b]70", "toy [b]41"] and found.nbytes == scene.nbytes
    whole = load_splat(tmp_path / "a.INSTGS").gaussians
    assert whole.antialiased and whole.origin.tolist() == list(origin)
    assert_sound(whole)
    assert_same(whole, scene.expanded(), [1e-6] * 6)


@pytest.mark.parametrize("origin", [(0, 0, 0), (5e5, 4e6, 100.0)])
def test_by_default_the_background_is_stored_as_its_sog_and_the_templates_as_they_are(tmp_path, origin):
    scene = random_scene(0, origin, 3000)
    sizes = {}
    for name, splat in {"a.instgs": scene, "a.sog": scene.background}.items():
        write_splat(splat, tmp_path / name)
        sizes[name] = (tmp_path / name).stat().st_size
    found = read_scene(tmp_path / "a.instgs")
    assert found.background.origin.tolist() == list(origin)
    assert_same(found.background, read_splat(tmp_path / "a.sog"))
    assert_same(found.expanded()[3000:], scene.expanded()[3000:], [1e-6] * 6)
    assert sizes["a.instgs"] < sizes["a.sog"] + 2 * sum(template.nbytes for template in scene.templates)


def test_a_background_that_a_sog_would_blur_is_stored_exactly(tmp_path):
    splat = random_splat(400)
    splat.means[:200] += 1e5
    write_splat(splat, tmp_path / "a.instgs")
    assert_same(read_splat(tmp_path / "a.instgs"), splat)


def test_a_run_gives_its_exact_background(tmp_path):
    scene = random_scene()
    for name in ("scene.instgs", "splat.ply"):
        write_splat(scene, tmp_path / name)
    assert_same(load_scene(tmp_path).expanded(), scene.expanded(), [1e-6] * 6)


def test_ns_splat_reads_it(saved, tmp_path, capsys):
    cli.main(["convert", str(saved), str(tmp_path / "b.ply")])
    assert "5 instances are expanded" in capsys.readouterr().err
    assert_same(read_splat(tmp_path / "b.ply"), random_scene().expanded(), [1e-6] * 6)
    assert load_scene(tmp_path / "b.ply").templates == ()


def test_a_plain_splat_is_a_scene_without_templates(tmp_path):
    write_splat(random_splat(), tmp_path / "a.instgs", exact=True)
    assert_same(read_splat(tmp_path / "a.instgs"), random_splat())


def many(index):
    index["templates"][0] |= {"gaussians": 10**7, "instances": 1000}
    return index


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("index.json", lambda index: index | {"version": 3}, "version 3"),
        ("index.json", lambda index: {}, "lacks 'format'"),
        ("index.json", many, "more than 80,000,000 Gaussians"),
        ("0/offsets.npy", lambda array: array[:2], "0/offsets is not as its index says"),
        ("0/shapes_steps.npy", lambda array: array * np.nan, "not finite"),
        ("1/world_from_template.npy", lambda array: array * [1, 1, 3, 1], "uniform scale"),
    ],
)
def test_what_cannot_be_read_is_named(saved, name, change, cause):
    rewrite(saved, name, change)
    with pytest.raises(InputError, match=f"a.instgs: .*{cause}"):
        read_scene(saved)


@pytest.mark.parametrize("exact", [True, False])
def test_damage_is_refused_or_harmless(saved, exact):
    write_splat(random_scene(), saved, exact=exact)
    content, expected, random, refused = saved.read_bytes(), read_splat(saved), np.random.default_rng(0), 0
    for trial in range(120):
        damaged = bytearray(content)
        damaged[random.integers(len(content))] ^= 0xFF
        saved.write_bytes(damaged[: random.integers(len(content))] if trial % 4 == 0 else damaged)
        try:
            assert_same(read_splat(saved), expected)
        except InputError:
            refused += 1
    assert refused > 90


@pytest.mark.parametrize("suffix", [".glb", ".gltf"])
def test_gltf_keeps_each_instances_look_and_shares_the_rest(tmp_path, suffix):
    scene, path = random_scene(), tmp_path / f"a{suffix}"
    first, second = scene.templates
    scene = InstancedScene(scene.background, (replace(first, offsets=first.offsets[[0, 1, 0]]), second))
    write_shared_meshes(scene, path)
    document = json.JSONDecoder().raw_decode(path.read_bytes()[20 * (suffix == ".glb") :].decode("latin-1"))[0]
    assert [node["mesh"] for node in document["nodes"]] == [4, 0, 1, 0, 2, 3]
    one, other = (set(mesh["primitives"][0]["attributes"].values()) for mesh in document["meshes"][:2])
    assert len(one - other) == 4 and len(one & other) == 17
    assert_same(read_splat(path), scene.expanded(), [1e-5] * 6)


def test_the_manuals_example_edits_a_scene(tmp_path, monkeypatch):
    (example,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/instgs.md").read_text(), re.DOTALL
    )
    monkeypatch.chdir(tmp_path)
    write_splat(random_scene(), Path("scene.instgs"))
    write_splat(random_splat(25), Path("other.ply"))
    exec(example, {})
    assert [(len(each), len(each.placements)) for each in read_scene(Path("edited.instgs")).templates] == [
        (70, 3),
        (25, 2),
    ]


def test_convert_keeps_instances_and_never_replaces_a_runs_own(saved, tmp_path):
    (tmp_path / "run").mkdir()
    cli.main(["convert", str(saved), str(tmp_path / "run" / "scene.instgs"), "--exact"])
    assert (tmp_path / "run" / "scene.instgs").stat().st_size == saved.stat().st_size
    cli.main(["convert", str(saved), str(tmp_path / "run" / "splat.ply")])
    (tmp_path / "run" / "report.json").write_text("{}")
    with pytest.raises(SystemExit):
        cli.main(["clean", str(tmp_path / "run"), str(tmp_path / "run" / "scene.instgs")])
    assert (tmp_path / "run" / "scene.instgs").stat().st_size == saved.stat().st_size
