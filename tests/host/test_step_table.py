import itertools
import re
from unittest import mock

import pytest

from tests.host.conftest import train


@pytest.mark.parametrize(
    ("seconds", "flags", "steps"), [(0, [], [0]), (2, [], [0, 1, 2, 3, 4]), (2, ["--logging.steps-per-log", 3], [0, 3])]
)
def test_slow_steps_get_a_line_each_unless_a_flag_says_otherwise(tmp_path, capture, capsys, seconds, flags, steps):
    with mock.patch("ns_splat.host.step_table.time", monotonic=itertools.count(0, seconds).__next__):
        train(tmp_path, "splat", "--data", capture, "--budget", 400, "--max-num-iterations", 5, *flags)
    lines = re.findall(r"^(\d+) \(", capsys.readouterr().out, re.MULTILINE)
    assert sorted(set(map(int, lines))) == steps
