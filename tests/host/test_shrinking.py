"""`ns-train reorg` as the way to a smaller splat."""

import pytest

from ns_splat.files.splats import read_splat, write_splat
from tests.host.conftest import report, run, train
from tests.host.test_refusals import refusal  # noqa: F401
from tests.scenes import generated, psnr, split


@pytest.mark.parametrize(("name", "share"), [("a.ply", 0.3), ("a.sog", 0.2)])
def test_the_output_fills_its_size(tmp_path, splat_run, name, share):
    write_splat(read_splat(splat_run / "splat.ply"), tmp_path / name)
    limit = int(share * (tmp_path / name).stat().st_size)
    flags = ["--output", tmp_path / name, "--budget", f"{limit}B", "--max-num-iterations", 250]
    facts = report(train(tmp_path, "reorg", "--splat", splat_run, *flags))
    assert 0.75 * limit < (tmp_path / name).stat().st_size <= limit
    assert len(read_splat(tmp_path / name)) == facts["gaussians"] <= 1200
    assert facts["scores"]["held_out"]["result"]["psnr"] > 24


def test_a_run_is_named_after_its_capture_and_resumes_with_its_size(tmp_path, capture, splat_run):
    flags = ["--output-dir", tmp_path, "--vis", "tensorboard", "--max-num-iterations", 10]
    assert (
        run("ns-train", "reorg", *flags, "--splat", splat_run, "--budget", "99kB", "--output", tmp_path / "a.ply") == 0
    )
    (folder,) = (tmp_path / capture.name / "reorg").iterdir()
    (tmp_path / "a.ply").unlink()
    train(tmp_path, "reorg", "--load-dir", folder, "--max-num-iterations", 20)
    assert 90_000 < (tmp_path / "a.ply").stat().st_size <= 99_000


@pytest.mark.parametrize("given", ["", "splat.ply"], ids=["run", "bare"])
def test_a_size_is_a_ceiling(tmp_path, splat_run, given):
    flags = ["--budget", "2MB", "--output", tmp_path / "a.ply", "--max-num-iterations", 10]
    train(tmp_path, "reorg", "--splat", splat_run / given, *flags)
    assert len(read_splat(tmp_path / "a.ply")) == 1200


def test_a_size_that_cannot_be_met_is_refused(refusal, tmp_path, splat_run):  # noqa: F811
    assert "--output" in refusal("reorg", "--splat", splat_run, "--budget", "1MB")
    assert "a.ply" in refusal("reorg", "--splat", splat_run, "--budget", "100B", "--output", tmp_path / "a.ply")
    assert "convert" in refusal("reorg", "--splat", splat_run, "--budget", "2MB", "--output", tmp_path / "a.html")


def test_the_output_may_have_levels_of_detail(tmp_path, splat_run):
    flags = ["--budget", "40kB", "--output", tmp_path / "web/lod-meta.json", "--max-num-iterations", 10]
    facts = report(train(tmp_path, "reorg", "--splat", splat_run / "splat.ply", *flags))
    assert len(read_splat(tmp_path / "web")) == facts["gaussians"]
    assert sum(file.stat().st_size for file in (tmp_path / "web").rglob("*.*")) <= 40_000


def test_a_splat_without_photos_is_shrunk_by_its_own_renders(refusal, tmp_path, splat_run, capsys):  # noqa: F811
    bare = tmp_path / "bare.ply"
    bare.write_bytes((splat_run / "splat.ply").read_bytes())
    assert "--budget" in refusal("reorg", "--splat", bare)
    folder = train(tmp_path, "reorg", "--splat", bare, "--budget", "50%", "--max-num-iterations", 200)
    result, photos = read_splat(folder / "splat.ply").to("cpu"), split(generated()[0])[1]
    assert len(result) == 600
    assert "50% of the input's Gaussians" in capsys.readouterr().out
    assert psnr(result, photos) > psnr(read_splat(bare).to("cpu"), photos) - 3
    assert run("ns-eval", "--load-config", folder / "config.yml", "--output-path", tmp_path / "scores.json") == 0
