"""What an update has changed, for the reports and `ns-eval`."""

from __future__ import annotations

from torch import Tensor

from ns_ground.update.stage import NEW, OLD, Update, of_kind
from ns_splat.report import Report, Section
from ns_splat.report.views import beside_photo
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training import scoring
from ns_splat.training.backdrop import backdrop_of

_SCORED = 12  # photos of each kind
_EXPLANATION = (
    "Old views are the reference's photos, or its own renders if it has none. New views are the placed photos, "
    "in the reference's light."
)


def report_update(
    report: Report, update: Update, before: Gaussians[Tensor], after: Gaussians[Tensor]
) -> dict[str, float]:
    """Compares the reference and the result on old and on new views, and returns those figures."""
    frozen = len(update.course.frozen)
    figures: dict[str, float] = {"unchanged_gaussians": frozen}
    table = [["Views", "Scored on", "Reference", "Result"]]
    wipes = []
    report.lines.append(f"{frozen:,} of the reference's {len(before):,} Gaussians are unchanged.")
    for kind, prefix in (("new", NEW), ("old", OLD)):
        held_out = of_kind(prefix, update.views.held_out_photos)
        photos = evenly_spaced(held_out or of_kind(prefix, update.views.train_photos), _SCORED)
        if not photos:
            continue
        rendered = kind == "old" and update.views.generated
        scored_on = f"{'held-out' if held_out else 'training'} {'renders' if rendered else 'photos'}"
        was = scoring.psnr(before, photos)
        now = scoring.psnr(after, photos)
        figures[f"{kind}_views_psnr"] = now
        if rendered:  # Nothing matches the reference's own renders as it does, so its score would mislead.
            report.lines.append(f"Old views match the reference to {now:.2f} dB, on {scored_on}.")
        else:
            figures[f"{kind}_views_input_psnr"] = was
            report.lines.append(f"{kind.capitalize()} views went from {was:.2f} to {now:.2f} dB, on {scored_on}.")
        table.append([kind, scored_on, "" if rendered else f"{was:.2f} dB", f"{now:.2f} dB"])
        splats = {"reference": before, "result": after}
        wipes.append(beside_photo(f"One of the {kind} views", splats, photos[len(photos) // 2], backdrop_of(photos)))
    report.sections.insert(0, Section("Update", _EXPLANATION, table, [wipes]))
    report.pictures[1:] = wipes[:1]
    report.facts["update"] = figures
    report.scored = True
    return figures
