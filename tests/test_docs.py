"""The manual's commands, examples and links. The methods' own tests run the examples that need a model."""

import ast
import inspect
import json
import re
import shlex
import sys
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import pytest
import tyro

import ns_splat.commands  # noqa: F401  It must not first be imported while `convert` is mocked.
from ns_splat import cli
from ns_splat.files.splats import read_splat, write_splat
from tests import scenes

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def commands(page):
    """The words of each line of shell."""
    lines = "".join(blocks(page, "sh", "")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


class Parsed(BaseException):
    pass


def parse(words):
    """Starts the installed command, and ends it once its parser has accepted these words."""

    def stopping(parser):
        def stop(*arguments, **options):
            parser(*arguments, **options)
            raise Parsed

        return stop

    (script,) = entry_points(group="console_scripts", name=words[0])
    owner, parser = (tyro.extras, "subcommand_cli_from_dict") if words[0] == "ns-splat" else (tyro, "cli")
    main = script.load()
    with (
        mock.patch.object(owner, parser, stopping(getattr(owner, parser))),
        mock.patch("ns_splat.files.rewriting.convert", side_effect=Parsed),  # Without flags it needs no parser.
        mock.patch.object(sys, "argv", words),
    ):
        try:
            main()
        except Parsed:
            return True
        except SystemExit as stop:
            return "--help" in words and not stop.code


@each_page
def test_commands_are_accepted_by_their_parsers(page):
    for words in commands(page):
        assert not words[0].startswith("ns-") or parse(words), shlex.join(words)
        assert all((ROOT / word).exists() for word in words if word.startswith(("scripts/", "benchmarks/")))


@pytest.mark.parametrize("line", ["ns-train reorg --round 2", "ns-splat convert a.ply", "ns-eval --config a.yml"])
def test_a_wrong_command_is_not(line):
    assert parse(line.split()) is False


@each_page
def test_examples_import_what_exists_and_call_it_with_its_arguments(page):
    names, nodes = {}, list(ast.walk(ast.parse("".join(blocks(page, "python")))))
    exec("\n".join(ast.unparse(node) for node in nodes if isinstance(node, ast.ImportFrom)), names)
    for node in nodes:
        name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if "(" not in name and name.partition(".")[0] in names.keys() - {"Path"}:
            inspect.signature(eval(name, names)).bind(*node.args, **{word.arg: word for word in node.keywords})


@pytest.fixture
def folder(tmp_path, monkeypatch, trained):
    """The working folder, with what the pages name."""
    monkeypatch.chdir(tmp_path)
    scenes.write_capture(tmp_path / "capture", *scenes.generated())
    write_splat(trained[0], tmp_path / "scene.ply")
    return tmp_path


def run_examples(name):
    names = {}
    exec("".join(blocks(ROOT / "docs" / name, "python")), names)
    return names


def test_the_example_of_training(folder):
    run_examples("splat.md")
    assert scenes.psnr(read_splat(folder / "splat.ply").to("cpu"), scenes.generated()[0]) > 27


def test_the_python_page(folder):
    names = run_examples("python.md")
    assert len(read_splat(folder / "moved.sog")) == len(names["solid"]) > 0
    assert names["rendering"].alpha.mean() > 0.9 and (folder / "view.png").is_file()
    assert names["smaller"].psnr > 25 and len(read_splat(folder / "web.spz")) == 600


def test_the_example_of_captures(folder):
    (folder / "run").mkdir()
    (folder / "scene.ply").rename(folder / "run/splat.ply")
    (folder / "run/report.json").write_text(json.dumps({"capture": str(folder / "capture")}))
    names = run_examples("captures.md")
    assert (len(names["photos"]), len(names["held_out"])) == (14, 3)
    assert names["source"].capture == folder / "capture"


def test_the_page_on_splat_files(folder):
    for words in commands(ROOT / "docs/splat-files.md"):
        if words[0] == "ns-splat":
            cli.main(words[1:])
    run_examples("splat-files.md")
    counts = [
        len(read_splat(folder / name)) for name in ("scene.ply", "scene.sog", "upright.ply", "tidy.spz", "tidy.glb")
    ]
    assert counts[0] == counts[1] == counts[2] >= counts[3] == counts[4] > counts[0] / 2


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
