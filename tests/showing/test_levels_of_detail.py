"""Streamed SOGs, read back by us, by splat-transform and by the PlayCanvas engine in real Chromium."""

# ruff: noqa: F811

import gzip
import io
import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

from ns_splat import cli
from ns_splat.files.splats import read_splat, sog_streamed_writing, write_splat
from ns_splat.page import library
from ns_splat.scene.blocks import joined
from ns_splat.scene.camera import Camera
from ns_splat.scene.rendering import as_bytes, render
from ns_splat.scene.similarity import Similarity
from ns_splat.shrinking.pieces import pieces_of
from tests.host.browsing import PATIENCE, browser  # noqa: F401
from tests.showing.exhibits import ball, psnr, shiny

GIVEN = shiny(ball(4000, sky=80))
SIDE = 200
START = """async ([eye, fov, side]) => {
  const app = createApp(document.querySelector("canvas"));
  app.graphicsDevice.setResolution(side, side);
  app.autoRender = true;
  const camera = new pc.Entity();
  camera.addComponent("camera", { clearColor: pc.Color.BLACK, fov });
  camera.setPosition(...eye);
  camera.lookAt(0, 0, 0);
  app.root.addChild(camera);
  const asset = new pc.Asset("scene", "gsplat", { url: "lod-meta.json" });
  app.assets.add(asset);
  await new Promise((resolve, reject) => {
    asset.once("load", resolve);
    asset.once("error", reject);
    app.assets.load(asset);
  });
  const entity = new pc.Entity();
  window.splat = entity.addComponent("gsplat", { asset, lodRangeMin: 99 });
  app.root.addChild(entity);
  app.start();
}"""


def write_in_small_leaves(gaussians, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sog_streamed_writing, "pieces_of", partial(pieces_of, most=300))
        write_splat(gaussians, folder / "lod-meta.json")
    return json.loads((folder / "lod-meta.json").read_text())


def leaves_of(node):
    return [leaf for child in node["children"] for leaf in leaves_of(child)] if "children" in node else [node]


def part_of(folder, meta, leaf, level):
    place = leaf["lods"][str(level)]
    return read_splat(folder / meta["filenames"][place["file"]])[place["offset"] :][: place["count"]]


def picture(gaussians, camera):
    return as_bytes(render(gaussians.to("cpu"), camera).image)


@pytest.fixture(scope="module")
def streamed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streamed")
    return folder, write_in_small_leaves(GIVEN, folder)


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_any_mixture_of_levels_shows_the_whole_splat(streamed):
    folder, meta = streamed
    leaves = leaves_of(meta["tree"])
    assert (len(leaves), meta["counts"], len(meta["filenames"])) == (16, [4000, 2000, 1000], 4)
    assert len(read_splat(folder)) == len(GIVEN)
    parts = [part_of(folder, meta, leaf, number % 3) for number, leaf in enumerate(leaves)]
    for leaf, part in zip(leaves, parts, strict=True):
        assert ((part.means > leaf["bound"]["min"]) & (part.means < leaf["bound"]["max"])).all()
    mixture = joined([*parts, read_splat(folder / meta["environment"])])
    for eye in 3 * np.eye(3):
        camera = Camera.looking_at(eye, np.zeros(3), [1, 2, 3], SIDE, SIDE, SIDE)
        assert psnr(picture(mixture, camera), picture(GIVEN, camera)) > 30


def test_survey_coordinates_and_the_mode_are_kept(tmp_path):
    given = replace(ball(700), antialiased=True).transformed(Similarity(translation=np.array([4e6, 5e5, 100])))
    assert write_in_small_leaves(given, tmp_path / "site")["model"] == "antialiased"
    found = read_splat(tmp_path / "site")
    assert found.antialiased
    assert KDTree(found.means + found.origin).query(given.means + given.origin)[0].max() < 1e-3


def test_the_command_meets_a_size_and_spares_a_folder_that_is_in_use(tmp_path, capsys):
    write_splat(ball(4000), tmp_path / "given.ply")
    words = ["convert", str(tmp_path / "given.ply"), str(tmp_path / "web/lod-meta.json"), "--budget", "50kB"]
    cli.main(words)
    files = {path: path.read_bytes() for path in (tmp_path / "web").rglob("*.*")}
    assert 45_000 < sum(map(len, files.values())) <= 50_000
    with pytest.raises(SystemExit):
        cli.main(words)
    assert "new or empty" in capsys.readouterr().err
    assert all(path.read_bytes() == content for path, content in files.items())


@pytest.mark.skipif(not shutil.which("splat-transform"), reason="needs splat-transform on PATH")
def test_splat_transform_reads_a_level(streamed, tmp_path):
    folder, meta = streamed
    words = ["splat-transform", "--gpu", "cpu", "--select-lod", "1", folder / "lod-meta.json", tmp_path / "a.ply"]
    subprocess.run(words, check=True)
    ours = joined([part_of(folder, meta, leaf, 1) for leaf in leaves_of(meta["tree"])])
    assert KDTree(read_splat(tmp_path / "a.ply").means).query(ours.means)[0].max() < 1e-4


def test_the_engine_streams_the_coarsest_level_and_then_the_finest(browser, streamed):
    folder, _ = streamed
    (folder / "index.html").write_text('<body style="margin: 0"><canvas></canvas>')
    eye = [1.0, 1.5, 2.5]
    ours = picture(GIVEN, Camera.looking_at(eye, np.zeros(3), [0, 1, 0], SIDE, SIDE, SIDE))
    with serving(folder) as address, browser.new_page(viewport={"width": SIDE, "height": SIDE}) as page:
        fetched = set()
        page.on("request", lambda request: fetched.add(request.url.removeprefix(address).split("/")[0]))
        page.goto(address)
        page.add_script_tag(content=gzip.decompress(library.gzipped_engine()).decode())
        page.add_script_tag(path=Path(library.__file__).with_name("scene.js"))

        def shows(decibels):
            deadline = time.monotonic() + PATIENCE
            while (found := psnr(np.asarray(Image.open(io.BytesIO(page.screenshot())))[..., :3], ours)) < decibels:
                assert time.monotonic() < deadline, f"{found:.1f} dB"
            return found

        page.evaluate(START, [eye, np.degrees(2 * np.arctan(0.5)), SIDE])
        coarse = shows(25)
        assert {"2_0", "env"} <= fetched
        assert "0_0" not in fetched
        page.evaluate("splat.lodRangeMin = splat.lodRangeMax = 0")
        shows(max(coarse + 1, 32))
        assert {"0_0", "0_1"} <= fetched
