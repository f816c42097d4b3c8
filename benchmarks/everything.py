"""Measures every figure of docs/benchmarks.md again, by running the commands that the page shows."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import tyro

from benchmarks.running import BIN, DATA

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/benchmarks.md"


class Command(NamedTuple):
    section: str
    line: str

    def unset(self, environment: dict[str, str]) -> list[str]:
        """The variables that the line needs and the environment lacks."""
        return [name for name in re.findall(r"\$\{?([A-Z_][A-Z0-9_]*)", self.line) if not environment.get(name)]


def commands_of(page: str) -> list[Command]:
    """The lines of the page's shell blocks, but for this command, each with the heading above it."""
    commands = []
    section = ""
    for heading, block in re.findall(r"^#+ ([^\n]+)$|^```sh\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        section = heading or section
        lines = block.replace("\\\n", " ").splitlines()
        commands += [Command(section, line) for line in lines if line.strip() and "benchmarks.everything" not in line]
    return commands


def main(only: tuple[str, ...] = (), output: Path = ROOT / "build/figures.md", page: Path = PAGE) -> None:
    """Takes hours on a CPU, and needs a quiet machine. The exit code is 1 if a command failed or was skipped.

    Args:
        only: Runs just the commands whose heading or line holds one of these words.
        output: Gets each command with what it printed.
        page: The page that shows the commands.
    """
    commands = commands_of(page.read_text(encoding="utf-8"))
    commands = [each for each in commands if not only or any(word in " ".join(each) for word in only)]
    if not commands:
        sys.exit(f"{page} shows no such command")
    path = os.pathsep.join([str(BIN), os.environ["PATH"]])
    environment = {"DATA": str(DATA), **os.environ, "PATH": path}
    missing = []
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("w", encoding="utf-8") as file:
        for number, command in enumerate(commands, 1):
            if unset := command.unset(environment):
                missing.append(f"Skipped, as {' and '.join(unset)} is not set: {command.line}")
                continue
            print(f"[{number}/{len(commands)}] {command.line}", flush=True)
            print(f"\n## {command.section}\n\n`{command.line}`\n", file=file, flush=True)
            if subprocess.run(command.line, shell=True, cwd=ROOT, env=environment, stdout=file).returncode:
                missing.append(f"Failed: {command.line}")
    print(f"The figures are in {output}")
    sys.exit("\n".join(missing) or 0)


if __name__ == "__main__":
    tyro.cli(main)
