"""Values both ways against PlayCanvas's splat-transform."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ns_splat.files.splats import SpzOptions, read_splat, write_splat
from tests.files.splat_builders import PRECISION, assert_same, columns_of, errors, random_splat, save_ply, with_sky

SPLAT = random_splat(500)
# The same bytes, decoded twice. Decoders differ by half a step in compressed PLY's extreme SH values.
SAME_BYTES = (1e-4, 1e-4, 2e-3, 1e-4, 1e-4, 0.016)


@pytest.fixture(scope="module")
def peer():
    program = shutil.which("splat-transform")
    version = subprocess.run([program, "--version"], capture_output=True, text=True) if program else None
    found = version and re.search(r"v(\d+)\.(\d+)", version.stdout + version.stderr)
    if not found or tuple(map(int, found.groups())) < (3, 13):
        pytest.skip("needs splat-transform 3.13 or later on PATH (npm package @playcanvas/splat-transform)")

    def convert(source, target, *flags):
        subprocess.run([program, "--gpu", "cpu", *flags, source, target], check=True, capture_output=True)
        return target

    return convert


@pytest.mark.parametrize("name", ["ply", "compressed.ply", "splat", "2.spz", "3.spz", "4.spz", "sog", "glb"])
def test_it_reads_ours(tmp_path, peer, name):
    path, suffix = tmp_path / f"a.{name}", name.lstrip("234.")
    write_splat(replace(SPLAT, antialiased=True), path, SpzOptions(version=int(name[0]) if suffix == "spz" else 3))
    theirs = read_splat(peer(path, tmp_path / "theirs.ply"))
    precision = [None if limit is None else limit + 1e-5 for limit in PRECISION[suffix]]
    precision[2] = 0.25 if name == "2.spz" else precision[2]
    assert_same(theirs, SPLAT, precision)
    assert theirs.antialiased or suffix in ("splat", "glb")


@pytest.mark.parametrize(
    ("suffix", "flags"),
    [
        ("compressed.ply", []),
        ("spz", ["--spz-version", "3"]),
        ("spz", ["--spz-version", "4"]),
        ("sog", ["--sog-version", "2"]),
        ("sog", ["--sog-version", "3"]),
        ("glb", []),
    ],
)
def test_we_read_its(tmp_path, peer, suffix, flags):
    source = save_ply(tmp_path / "source.ply", columns_of(SPLAT), comments=["postshot.anti_aliasing=1"])
    path = peer(source, tmp_path / f"a.{suffix}", *flags)
    ours = read_splat(path)
    assert_same(ours, read_splat(peer(path, tmp_path / "theirs.ply")), SAME_BYTES)
    assert ours.antialiased or suffix == "glb"


@pytest.mark.parametrize(
    "name", ["angel.compressed.ply", "guitar.compressed.ply", "plant.splat", "robot-head.spz", "playbot_31k/meta.json"]
)
def test_real_files_decode_alike(tmp_path, peer, data, name):
    ours, theirs = read_splat(data / "splats" / name), read_splat(peer(data / "splats" / name, tmp_path / "a.ply"))
    np.testing.assert_allclose(ours.means, theirs.means, atol=1e-4)
    # Zero is byte 128 of a .splat quaternion as its author writes it; splat-transform reads it as 127.5.
    assert_same(ours, theirs, (1e-4, 1e-4, 0.02 if name == "plant.splat" else 2e-3, 1e-4, 1e-4, 1e-4))


NIANTIC = """
const [library, file] = process.argv.slice(1);
const spz = await (await import(library)).default();
const cloud = spz.loadSpzFromBuffer((await import("fs")).readFileSync(file), {to: spz.CoordinateSystem.RDF});
console.log(JSON.stringify([...cloud.positions]));
"""


@pytest.mark.parametrize(("axes", "version"), [("ply", 3), ("ply", 4), ("rub", 3)])
def test_niantics_library_reads_ours_the_right_way_up(tmp_path, peer, axes, version):
    """splat-transform depends on that library's build for Node."""
    folders = Path(shutil.which("splat-transform")).resolve().parents
    library = next(path for folder in folders for path in folder.glob("node_modules/@adobe/spz/dist/spz.js"))
    splat = with_sky(SPLAT, distance=2200)
    write_splat(splat, tmp_path / "a.spz", SpzOptions(axes, version))
    output = subprocess.check_output(["node", "--input-type=module", "-e", NIANTIC, library, tmp_path / "a.spz"])
    np.testing.assert_allclose(np.reshape(json.loads(output.splitlines()[-1]), (-1, 3)), splat.means, atol=1e-3)


@pytest.mark.parametrize("suffix", ["spz", "compressed.ply"])
def test_it_reads_a_sky_beyond_the_usual_range(tmp_path, peer, suffix):
    write_splat(with_sky(SPLAT, distance=2200), tmp_path / f"a.{suffix}")
    theirs = read_splat(peer(tmp_path / f"a.{suffix}", tmp_path / "theirs.ply"))
    scene = theirs[(np.abs(theirs.means).max(axis=1) < 3) & (theirs.logit_opacities > -6)]
    assert errors(scene, SPLAT)[0] < 0.004
