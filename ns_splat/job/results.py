"""What a run leaves in its folder and returns: the splat, its scores and its reports."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from ns_splat.files.outputs import say_replaced
from ns_splat.files.posed_scene import read_posed_scene
from ns_splat.files.run_folder import FORMAT
from ns_splat.files.splats import write_splat
from ns_splat.job.log import RunLog
from ns_splat.job.options import Options
from ns_splat.job.views import Views
from ns_splat.page import is_page, write_page
from ns_splat.progress import say, working
from ns_splat.report import Report, Section, closing_lines, command, write_reports
from ns_splat.report.summary import add_scores
from ns_splat.report.views import compared_views
from ns_splat.scene.frame_rate import Splat, frame_rates
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training import scoring
from ns_splat.training.coverage import seen_share

logger = logging.getLogger(__name__)

_SCORED_TRAINING_PHOTOS = 12


@dataclass(frozen=True, eq=False)
class Result:
    """A finished run. Each method's result adds its own fields."""

    folder: Path
    gaussians: Gaussians[Tensor]
    """The content of `splat.ply`."""
    psnr: float | None
    """The mean PSNR on the held-out photos, or None if there are none."""
    report: dict[str, Any]
    """The content of `report.json`."""
    failures: list[str]
    """Why inputs were left out of the result. With any, `ns-train` exits with 1."""


def write_results(
    folder: Path,
    options: Options,
    splat: Splat,
    before: Gaussians[Tensor] | None,
    views: Views,
    log: RunLog,
    report: Report,
) -> Result:
    """Writes `splat.ply`, scores it beside `before`, and writes the reports and the `--output` copy."""
    gaussians = splat.expanded() if isinstance(splat, InstancedScene) else splat
    place = report.facts.get("geodetic_origin")
    write_splat(gaussians, folder / "splat.ply", geodetic_origin=place)
    log.lap("write")

    held_out = views.held_out_photos if report.scored else []
    inputs = {} if before is None else {report.before: before}
    scores = _score(inputs, gaussians, splat, views, report) if report.scored else {}
    if held_out and report.facts["foreign_split"]:
        logger.warning(scoring.FOREIGN_SPLIT)
    log.lap("evaluate")

    facts = _common_facts(options, views.path, log) | {
        "gaussians": len(gaussians),
        "input_gaussians": None if before is None else len(before),
        "origin": gaussians.origin.tolist(),
        "holdout": views.holdout,
        "held_out_photos": [photo.name for photo in held_out],
        "scores": scores,
        "training_psnr_by_step": log.curve,
        "failures": report.failures,
        **report.facts,
    }
    if inputs and scores:
        facts["fps_before"] = scores["training"][report.before]["fps"]
        facts["fps_after"] = scores["training"]["result"]["fps"]
    add_scores(report, facts)
    _add_files_and_commands(report, folder, bool(held_out), options.output)
    with working("Writing the report"):
        write_reports(folder, facts, report)
    say("\n".join(["", *closing_lines(report), f"It took {sum(log.seconds.values()):.0f} s."]))
    if options.output is not None:  # Last, so that a format which cannot hold the result costs nothing else.
        with say_replaced(options.output):
            if is_page(options.output):
                write_page(read_posed_scene(folder), options.output)
            else:
                write_splat(splat, options.output, geodetic_origin=place)
        say(f"{'Copy:':<10} {options.output}")
    psnr = scores["held_out"]["result"]["psnr"] if held_out else None
    return Result(folder, gaussians, psnr, facts, report.failures)


def write_refusal(folder: Path, options: Options, log: RunLog, report: Report, reason: str) -> None:
    """Writes the reports of a run that has no result, unless the folder holds an earlier run's."""
    if (folder / "splat.ply").exists():
        return
    log.lap("load")
    facts = _common_facts(options, options.data, log) | report.facts | {"gaussians": 0, "error": reason}
    write_reports(folder, facts, report)
    if report.sections:
        say(f"{'Report:':<10} {folder / 'report.html'}")
    for label, text in report.commands.items():
        say(f"{label + ':':<10} {text}")


@working("Scoring the result")
def _score(
    inputs: dict[str, Gaussians[Tensor]], gaussians: Gaussians[Tensor], splat: Splat, views: Views, report: Report
) -> dict[str, dict[str, dict[str, float]]]:
    """The figures by split and by splat. `splat` is the result as it renders. The report gets some of the views."""
    splats = inputs | {"result": gaussians}
    splits = {"held_out": views.held_out_photos, "training": evenly_spaced(views.train_photos, _SCORED_TRAINING_PHOTOS)}
    per_photo = {
        split: {name: scoring.figures(each, photos) for name, each in splats.items()}
        for split, photos in splits.items()
        if photos
    }
    shown = next(iter(per_photo))
    wipes = compared_views(splats, splits[shown], views.train_cameras, per_photo[shown]["result"]["psnr"])
    if not report.pictures:
        report.pictures.append(wipes.pop(0))
    report.sections.append(Section("Views", pictures=[wipes]))

    rates = frame_rates({**inputs, "result": splat}, [photo.camera for photo in splits[shown]])
    scores = {
        split: {name: scoring.means(figures) | {"fps": rates[name]} for name, figures in by_splat.items()}
        for split, by_splat in per_photo.items()
    }
    for name, figures in scores.get("held_out", {}).items():
        figures["seen"] = seen_share(splats[name], views.held_out_photos, views.train_cameras)
    return scores


def _add_files_and_commands(report: Report, folder: Path, held_out: bool, output: Path | None) -> None:
    """Those that every method shares follow the method's own."""
    report.files |= {"Splat": folder / "splat.ply", "Report": folder / "report.html"}
    report.commands["View"] = command("ns-viewer", "--load-config", folder / "config.yml")
    if held_out:
        report.commands["Score"] = command("ns-eval", "--load-config", folder / "config.yml")
    if not report.failures and output is None:
        report.commands["Share"] = command("ns-splat", "convert", folder, folder / "page.html")
        report.commands["Compress"] = command("ns-splat", "convert", folder / "splat.ply", folder / "splat.sog")


def _common_facts(options: Options, capture: Path | None, log: RunLog) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "method": options.METHOD,
        "capture": capture and str(capture),
        "seconds": log.seconds,
        "notices": log.notices,
    }
