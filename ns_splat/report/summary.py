"""The sentences and charts that every method's scores are told in."""

from __future__ import annotations

from typing import Any

from ns_splat.report.parts import Bars, Report


def add_scores(report: Report, facts: dict[str, Any]) -> None:
    """Adds the scores in `report.json`'s facts. They become the outcome if the method has stated none."""
    sentences = _sentences(facts) if facts["scores"] else []
    if not report.outcome:
        report.outcome = sentences.pop(0) if sentences else f"The splat has {facts['gaussians']:,} Gaussians."
    report.lines += sentences
    if facts["scores"] and facts["input_gaussians"] is not None:
        report.plots[:0] = _charts(facts)


def _sentences(facts: dict[str, Any]) -> list[str]:
    """The comparison with the input comes first, where there is one."""
    split, scores = next(iter(facts["scores"].items()))
    result = scores["result"]
    generated = facts.get("splat_capture_generated")
    judged_on = f"{split.replace('_', '-')} {'renders' if generated else 'photos'}"
    if "seen" in result:
        judged_on += f" ({result['seen']:.0%} of whose pixels training saw)"
    alone = (
        f"The splat has {facts['gaussians']:,} Gaussians, scores {result['psnr']:.2f} dB on {judged_on}"
        f" and renders at {result['fps']:.0f} frames a second."
    )
    name = next((name for name in scores if name != "result"), None)
    if name is None:
        return [alone]
    gain = result["psnr"] - scores[name]["psnr"]
    share = facts["gaussians"] / facts["input_gaussians"]
    if (gain, share) == (0, 1):
        return [f"The result is the {name}, unchanged.", alone]
    speed = result["fps"] / scores[name]["fps"]
    cost = f"has {share:.0%} of the {name}'s Gaussians and renders at {speed:.2f}x its frame rate"
    if generated:  # Nothing matches a splat's own renders as well as it does, so a difference in PSNR would mislead.
        return [f"The result {cost}.", alone]
    return [f"The result scores {abs(gain):.2f} dB {'lower' if gain < 0 else 'higher'}, {cost}.", alone]


def _charts(facts: dict[str, Any]) -> list[Bars]:
    split, scores = next(iter(facts["scores"].items()))
    before = scores.keys() - {"result"}
    psnr = [(name, score["psnr"]) for name, score in scores.items()]
    counts = [(name, facts["input_gaussians" if name in before else "gaussians"]) for name in scores]
    rates = [(name, score["fps"]) for name, score in scores.items()]
    return [
        Bars(f"PSNR on {split.replace('_', '-')} photos", psnr, "{:.2f} dB", before),
        Bars("Gaussians", counts, faint=before),
        Bars("Frames a second", rates, faint=before),
    ]
