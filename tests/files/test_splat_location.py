import gzip
import re
import struct
import zipfile

import pytest

from ns_splat.cli import main
from ns_splat.files.splats import read_geodetic_origin, read_splat, write_splat
from tests.showing.exhibits import ball

PLACE = (46.842612, -91.993957, 200.0)
STATING = ["a.ply", "a.compressed.ply", "a.sog", "a/meta.json", "a.spz", "a.html"]
SILENT = ["a.glb", "a.splat", "a.instgs", "a/lod-meta.json"]


@pytest.fixture
def placed(tmp_path):
    write_splat(ball(300), tmp_path / "in.ply", geodetic_origin=PLACE)
    return str(tmp_path / "in.ply")


def gives_away(path):
    """Whether the latitude is anywhere in the file or the folder, as text or as a double."""
    if path.is_dir():
        return any(map(gives_away, path.iterdir()))
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".spz" else path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
    return bool(re.search(rb"46\.84261", content)) or struct.pack("<d", PLACE[0]) in content


@pytest.mark.parametrize("name", STATING + SILENT)
def test_no_converted_file_states_the_place(placed, tmp_path, name):
    (tmp_path / "out").mkdir()
    main(["convert", placed, str(tmp_path / "out" / name)])
    assert not gives_away(tmp_path / "out")


@pytest.mark.parametrize("name", STATING)
def test_the_place_is_stated_on_request(placed, tmp_path, name):
    main(["convert", placed, str(tmp_path / name), "--keep-location"])
    assert gives_away(tmp_path / name)
    assert name == "a.html" or len(read_splat(tmp_path / name)) == 300


def test_a_run_s_copy_for_sharing_drops_the_place_and_cleaning_can_keep_it(placed, tmp_path):
    for number, name in enumerate(["a.compressed.ply", "a.sog", "a/meta.json", "a.spz", *SILENT]):
        folder = tmp_path / str(number)
        folder.mkdir()
        write_splat(ball(300), folder / name, geodetic_origin=PLACE)
        assert not gives_away(folder)
    main(["clean", placed, str(tmp_path / "clean.ply"), "--keep-location"])
    assert read_geodetic_origin(tmp_path / "clean.ply") == PLACE


def test_a_request_that_cannot_be_met_is_refused(placed, tmp_path, capsys):
    write_splat(ball(300), tmp_path / "nowhere.ply")
    for source, output, said in ((placed, "a.glb", "is for .ply"), (tmp_path / "nowhere.ply", "a.sog", "by GPS")):
        with pytest.raises(SystemExit):
            main(["convert", str(source), str(tmp_path / output), "--keep-location"])
        assert said in capsys.readouterr().err and not (tmp_path / output).exists()
