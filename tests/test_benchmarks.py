import importlib.util
import re

import pytest

from benchmarks import everything

PAGE = """# Figures

```sh
python -m benchmarks.everything
```

## Sums

```sh
python -c "print(6 * 7)" \\
    --unused
echo "$NO_SUCH_PEER"
```

```python
# Not a heading that matters, and not a command
```

## Faults

```sh
python -c "raise SystemExit(3)"
```
"""


def test_the_commands_of_a_page_run_and_those_that_fail_or_lack_a_variable_are_named(tmp_path):
    (tmp_path / "page.md").write_text(PAGE)
    with pytest.raises(SystemExit) as ended:
        everything.main(output=tmp_path / "figures.md", page=tmp_path / "page.md")
    skipped, failed = ended.value.code.splitlines()
    assert "NO_SUCH_PEER is not set" in skipped and "SystemExit(3)" in failed
    assert re.search(r"## Sums\n\n`.*`\n\n42\n", (tmp_path / "figures.md").read_text())


def test_the_benchmarks_that_the_manual_runs_exist():
    lines = " ".join(command.line for command in everything.commands_of(everything.PAGE.read_text()))
    modules = re.findall(r"-m (benchmarks\.\w+)", lines)
    assert modules
    assert [module for module in modules if not importlib.util.find_spec(module)] == []
