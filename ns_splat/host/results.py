"""What a run leaves in its folder, and its last lines in the terminal."""

from __future__ import annotations

import logging
import shlex
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ns_splat.errors import InputError
from ns_splat.files.splats import write_splat
from ns_splat.host.account import Account
from ns_splat.host.console import say
from ns_splat.host.journal import Journal
from ns_splat.host.pipeline import SplatPipeline
from ns_splat.progress import working
from ns_splat.report import Bars, Picture, write_reports
from ns_splat.scene.frame_rate import frame_rates
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training import scoring
from ns_splat.training.scoring import FOREIGN_SPLIT

if TYPE_CHECKING:
    from ns_splat.host.config import SplatTrainerConfig

logger = logging.getLogger(__name__)

_SCORED_TRAINING_PHOTOS = 12
_SHOWN_PHOTOS = 3


def write_results(
    config: SplatTrainerConfig, pipeline: SplatPipeline, journal: Journal, steps: int, account: Account
) -> None:
    folder, data = config.get_base_dir(), pipeline.datamanager
    gaussians, before = pipeline.model.gaussians, pipeline.model.before
    write_splat(gaussians, folder / "splat.ply")
    journal.lap("write")

    splats = {"result": gaussians} if before is None else {account.before: before, "result": gaussians}
    held_out, training = (data.held_out_photos, data.train_photos) if account.scored else ([], [])
    splits = {"held_out": held_out, "training": evenly_spaced(training, _SCORED_TRAINING_PHOTOS)}
    with working("Scoring the result"):
        scores = {
            split: {
                name: scoring.means(scoring.figures(splat, photos)) | frame_rates({"fps": splat}, [photos[0].camera])
                for name, splat in splats.items()
            }
            for split, photos in splits.items()
            if photos
        }
        shown = evenly_spaced(held_out or training, _SHOWN_PHOTOS)
        pictures = [
            [Picture(photo.name, photo.rgb)]
            + [Picture.of(name, scoring.score(splat, photo)) for name, splat in splats.items()]
            for photo in shown
        ]
    if pipeline.foreign_split and held_out:
        logger.warning(FOREIGN_SPLIT)
    journal.lap("evaluate")
    facts = _common_facts(config, journal) | {
        "gaussians": len(gaussians),
        "input_gaussians": None if before is None else len(before),
        "origin": gaussians.origin.tolist(),
        "steps": steps,
        "device": str(pipeline.device),
        "holdout": config.holdout,
        "foreign_split": pipeline.foreign_split,
        "held_out_photos": [photo.name for photo in held_out],
        "scores": scores,
        "training_psnr_by_step": journal.curve,
        "failures": account.failures,
    }
    facts |= account.facts
    files = {"Splat": folder / "splat.ply", **account.files, "Report": folder / "report.html"}
    commands = {"View": command("ns-viewer", "--load-config", folder / "config.yml")}
    if held_out:
        commands["Score"] = command("ns-eval", "--load-config", folder / "config.yml")
    if not account.failures and config.output is None:
        commands["Compress"] = command("ns-splat", "convert", folder / "splat.ply", folder / "splat.sog")
    account = replace(
        account,
        lines=[*account.lines, *_summary(facts)],
        plots=[*_plots(facts), *account.plots],
        pictures=account.pictures or (pictures.pop(0) if pictures else []),
        files=files,
        commands=commands | account.commands,
    )
    with working("Writing the report"):
        write_reports(folder, facts, account, pictures)
    say("\n".join(["", *account.lines, f"It took {sum(journal.seconds.values()):.0f} s."]))
    _say_named(account.files | account.commands)
    if config.output is not None:  # Last, so that a format which cannot hold the result costs nothing else.
        write_splat(gaussians, config.output)
        _say_named({"Copy": config.output})


def write_refusal(config: SplatTrainerConfig, journal: Journal, account: Account, reason: str) -> None:
    """Unless the folder holds a result, whose reports then stay, or cannot be written."""
    with suppress(OSError, InputError):
        folder = config.get_base_dir()
        if not (folder / "splat.ply").exists():
            folder.mkdir(parents=True, exist_ok=True)
            journal.lap("load")
            facts = _common_facts(config, journal) | config.refusal_facts() | account.facts
            write_reports(folder, facts | {"gaussians": 0, "error": reason}, account)
            if account.sections:
                _say_named({"Report": folder / "report.html"})


def resume_command(config: SplatTrainerConfig) -> str:
    """With the flags that a checkpoint does not keep."""
    flags = {"--load-dir": config.get_base_dir(), "--output-dir": config.output_dir, "--output": config.output}
    flags["--rasteriser"] = None if config.rasteriser == "auto" else config.rasteriser
    return command("ns-train", config.method_name, *(word for pair in flags.items() if pair[1] for word in pair))


def command(*words: object) -> str:
    return shlex.join(map(str, words))


def _common_facts(config: SplatTrainerConfig, journal: Journal) -> dict[str, Any]:
    capture = config.pipeline.datamanager.data
    return {
        "method": config.method_name,
        "capture": capture and str(capture),
        "seconds": journal.seconds,
        "notices": journal.notices,
    }


def _say_named(texts: dict[str, Any]) -> None:
    for name, text in texts.items():
        say(f"{name + ':':<11}{text}")


def _summary(facts: dict[str, Any]) -> list[str]:
    if not facts["scores"]:
        return []
    split, scores = next(iter(facts["scores"].items()))
    result, generated = scores["result"], facts.get("splat_capture_generated")
    lines = [
        f"{facts['gaussians']:,} Gaussians: {result['psnr']:.2f} dB on {split.replace('_', '-')}"
        f" {'renders' if generated else 'photos'}, {result['fps']:.0f} frames a second."
    ]
    for name in scores.keys() - {"result"}:
        gain, speed = result["psnr"] - scores[name]["psnr"], result["fps"] / scores[name]["fps"]
        share = facts["gaussians"] / facts["input_gaussians"]
        change = "" if generated else f"{gain:+.2f} dB, "  # Nothing matches a splat's renders as it does itself.
        against = f"Against the {name}: {change}{share:.0%} of the Gaussians, {speed:.2f}x the frame rate."
        lines.append(f"It is the {name}, unchanged." if (gain, share) == (0, 1) else against)
    return lines


def _plots(facts: dict[str, Any]) -> list[Bars]:
    """Where there is something to compare the result with."""
    if not facts["scores"] or facts["input_gaussians"] is None:
        return []
    split, scores = next(iter(facts["scores"].items()))
    psnr, fps = ([(name, score[figure]) for name, score in scores.items()] for figure in ("psnr", "fps"))
    counts, before = (facts["input_gaussians"], facts["gaussians"]), scores.keys() - {"result"}
    return [
        Bars(f"PSNR on {split.replace('_', '-')} photos", psnr, "{:.2f} dB", before),
        Bars("Gaussians", list(zip(scores, counts, strict=True)), faint=before),
        Bars("Frames a second", fps, faint=before),
    ]
