"""Writes a report as `report.json`, as `report.html` and as lines for the terminal."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ns_splat.files.atomic import replacing
from ns_splat.report.parts import Bars, Report

_HERE = Path(__file__).parent


def write_reports(folder: Path, facts: dict[str, Any], report: Report) -> None:
    """`facts` is all of `report.json`. With the key `error`, the run was refused and has no result."""
    with replacing(folder / "report.json") as temporary:
        temporary.write_text(json.dumps(facts, indent=2))
    page = folder / "report.html"
    files = [_described(label, path, folder) for label, path in report.files.items() if path != page]
    fill_page(_HERE / "report.html.jinja", facts | {"report": report, "files": files, "Bars": Bars}, page)


def closing_lines(report: Report) -> list[str]:
    """The end of a run in the terminal: the outcome, then the files, then what to run next."""
    sentences = [line for line in (report.outcome, *report.lines) if line]
    named = [*report.files.items(), *report.commands.items()]
    return [*sentences, *(f"{label + ':':<10} {text}" for label, text in named)]


def fill_page(template: Path, values: dict[str, Any], path: Path) -> None:
    """Renders a Jinja template, which may use those of this package. Texts among the values stay text."""
    import jinja2

    templates = jinja2.Environment(loader=jinja2.FileSystemLoader([template.parent, _HERE]), autoescape=True)
    with replacing(path) as temporary:
        temporary.write_text(templates.get_template(template.name).render(values), "utf-8", "replace")


def size_of(path: Path) -> int:
    """The bytes of a file, or of all the files in a folder. It is 0 where there is neither."""
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())


def _described(label: str, path: Path, folder: Path) -> dict[str, Any]:
    """A file as the page lists it. One inside the run gets a relative link, which moves with the run."""
    link = "./" + quote(bytes(path.relative_to(folder))) if path.is_relative_to(folder) else None
    return {"label": label, "path": path, "bytes": size_of(path), "link": link}
