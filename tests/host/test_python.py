"""`run` from Python, and the options that it shares with `ns-train`."""

import pkgutil
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import ns_splat
from ns_reorg.options import ReorgOptions
from ns_splat.errors import InputError

PROGRAM = """
import sys, ns_splat, ns_reorg, ns_graphreg, ns_instgs, ns_ground
assert "torch" not in sys.modules
ns_splat.run(data=sys.argv[1], output_dir=sys.argv[2], max_num_iterations=250, budget=1200)
assert not {"nerfstudio", "torch._dynamo"} & sys.modules.keys()
"""
METHODS = [entry for entry in entry_points(group="nerfstudio.method_configs") if entry.dist.name == "ns-splat"]


def test_run_gives_the_command_s_splat_without_nerfstudio(capture, splat_run, tmp_path):
    subprocess.run([sys.executable, "-c", PROGRAM, capture, tmp_path], check=True)
    (splat,) = tmp_path.glob("*/splat/*/splat.ply")
    assert splat.read_bytes() == (splat_run / "splat.ply").read_bytes()


@pytest.mark.parametrize("entry", METHODS, ids=lambda entry: entry.name)
def test_the_flags_have_the_defaults_of_the_options(entry):
    config = entry.load().config
    assert config.options() == config.OPTIONS()
    assert entry.name == config.OPTIONS.METHOD
    assert pkgutil.resolve_name(config.OPTIONS.CONFIG) is type(config)


def test_options_survive_being_stored_and_give_their_flags():
    options = ReorgOptions(splat="a b.ply", budget=500, seed=1, paper=True, timestamp="t")
    assert ReorgOptions(**options.plain()) == options
    words = ["--budget", "500", "--machine.seed", "1", "--splat", str(Path.cwd() / "a b.ply"), "--paper", "True"]
    assert options.flags() == words


@pytest.mark.parametrize(
    ("options", "flag"), [({"strategy": "fast"}, "--strategy"), ({"sh_degree": 4}, "--pipeline.model.sh-degree")]
)
def test_a_value_that_the_command_would_not_parse_is_refused(capture, tmp_path, options, flag):
    with pytest.raises(InputError, match=f"{flag} must be one of"):
        ns_splat.run(data=capture, output_dir=tmp_path, **options)
