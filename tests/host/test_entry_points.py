"""What every `ns-*` command loads of ours, and what `--help` makes of it."""

import inspect
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from tests.host.conftest import run

LOADING = """
import sys
from importlib.metadata import entry_points
from nerfstudio.plugins import registry
registry.discover_methods = lambda: ({}, {})
import nerfstudio.scripts.train
before = set(sys.modules)
for entry in entry_points(group="nerfstudio.method_configs"):
    if entry.dist.name == "ns-splat":
        entry.load()
print(*sys.modules.keys() - before)
"""


def test_they_import_no_large_library_and_no_method_s_steps():
    names = subprocess.run([sys.executable, "-c", LOADING], capture_output=True, text=True, check=True).stdout.split()
    methods = {"ns_reorg", "ns_graphreg", "ns_instgs", "ns_ground"}
    assert {f"{method}.config" for method in methods} <= set(names)
    allowed = {"ns_splat", "shared_cuda", "PIL", "platformdirs", "xxhash", *methods, *sys.stdlib_module_names}
    assert {name.split(".")[0] for name in names} <= allowed
    assert [name for name in names if name.endswith("trainer")] == []
    for method in methods:
        assert sum(name.startswith(f"{method}.") for name in names) <= 6, method


@pytest.mark.parametrize(
    ("method", "first"),
    [("splat", "cut-out"), ("reorg", "splat"), ("graphreg", "splats"), ("instgs", "splat"), ("ground", "reference")],
)
def test_help_begins_with_the_method_s_own_flags(method, first, capsys):
    assert run("ns-train", method, "--help") == 0
    flags = re.findall(r"^\W+--(\w[\w.-]*)", capsys.readouterr().out, re.MULTILINE)
    assert flags[0] == first and flags.index("budget") < flags.index("output-dir")


def test_once_they_are_loaded_the_host_s_look_at_the_stack_does_not_search_all_modules():
    from nerfstudio.configs.external_methods import get_external_methods

    import ns_splat.host.config  # noqa: F401

    def from_a_frame_without_a_file():
        """In a thread, whose stack has none of the test runner's frames."""
        with ThreadPoolExecutor(1) as thread:
            thread.submit(eval, "call()", {"call": get_external_methods}).result()

    from_a_frame_without_a_file()
    with mock.patch("inspect.ismodule", wraps=inspect.ismodule) as is_module:
        from_a_frame_without_a_file()
    assert 0 < is_module.call_count < 10 * len(sys.modules)
