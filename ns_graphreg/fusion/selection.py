"""Which Gaussians a merge keeps. Each part is drawn in the other parts' views, and compared with what those show."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ns_graphreg.fusion.evidence import Evidence, smoothed
from ns_graphreg.fusion.union import Placed, union
from ns_graphreg.thresholds import FusionOptions
from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import bounding_sphere
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import depths_under, render

# For a pair. Above that, a part is compared in the same number of views however many parts there are.
_FEWEST_VIEWS = 6


@torch.no_grad()
def select(placed: Sequence[Placed], options: FusionOptions) -> list[Evidence]:
    """For each part, what is dropped: floaters, things that an earlier part shows otherwise, and duplicates."""
    parts = [Evidence.of(part, options) for part in track(placed, "Finding what each splat shows")]
    count = max(_FEWEST_VIEWS, 2 * options.views // max(1, len(parts) - 1))
    pairs = list(itertools.combinations(parts, 2))
    for earlier, later in track(pairs, "Finding floaters and changes"):
        _settle_conflicts(earlier, later, later.cameras_on(earlier, count), True, options)
        _settle_conflicts(later, earlier, earlier.cameras_on(later, count), False, options)
        for part, rival in ((later, earlier), (earlier, later)):
            if not part.part.photos:
                _drop_blurs(part, rival, count, options)
    for part in track(parts, "Finding holes"):
        _close_holes(part, parts, options)
    for earlier, later in track(pairs, "Finding duplicates"):
        # The second call draws only what the first has left, so no surface is dropped from both.
        _drop_duplicates(later, earlier, later.cameras_on(earlier, count), options)
        _drop_duplicates(earlier, later, earlier.cameras_on(later, count), options)
    return parts


def _settle_conflicts(
    part: Evidence, viewer: Evidence, cameras: Sequence[Camera], prevails: bool, options: FusionOptions
) -> None:
    """Judges the Gaussians of `part` that contradict the views of `viewer`.

    What the part has seen well has changed between the visits, and stays whole or goes whole. The rest are floaters and
    guesses, which a splat has away from its own cameras. They go if they hide more than they show in its own views.
    """
    shown, changed, harm = torch.zeros(3, len(part.gaussians), device=part.weights.device)
    for camera in cameras:
        own = viewer.render(camera, options, whole=True)
        drawn = part.render(camera, options)
        gap = drawn.log_depth - own.log_depth
        compared = own.solid & (gap < options.same_depth)
        known = compared & own.reliable & drawn.reliable
        differences = own.difference(drawn)
        usual = differences.where(known, torch.nan).nanmedian()
        differs = known & (differences > (options.unusual * usual).clamp(min=options.different))
        if not viewer.part.photos and not prevails:  # A chosen view may look through what its part merely lacks.
            differs &= gap > -options.same_depth
        sums = drawn.lift(compared & drawn.reliable, differs, own.alpha > 0.5) / own.alpha.numel()
        depths, behind = depths_under(part.gaussians, camera, own.log_depth.exp() * (own.alpha > 0.5))
        in_front = depths < options.in_front * behind
        if not viewer.part.photos:
            in_front &= part.gaussians.log_scales.amax(dim=1).exp() > options.blur * depths
        shown += sums[0]
        changed += sums[1]
        harm += sums[2] * in_front
    changed = part.majority(changed, shown + options.doubt * part.weights, 0.5)
    floating = harm > part.weights + 1 / options.pixels / 10
    if prevails:
        part.prevailing |= changed
        part.drop(floating & ~changed, viewer)
    else:
        part.overruled |= changed
        part.drop(floating | changed, viewer)


def _drop_blurs(part: Evidence, rival: Evidence, count: int, options: FusionOptions) -> None:
    """Drops the Gaussians of a bare part that veil more of the rival's sharp surfaces than they add of their own.

    A splat has smears around what its photos saw. Without the photos, only the rival's sharpness gives them away.
    """
    useful = part.weights.clone()
    harm = useful.new_zeros(2, len(useful))
    for camera in part.cameras_on(rival, count):
        own = part.render(camera, options, whole=True)
        outdone = own.outdone_by([rival.render(camera, options)], options)
        useful -= own.lift(outdone)[0] / outdone.numel()
    for camera in rival.cameras_on(part, count):
        own = part.render(camera, options)
        drawn = rival.render(camera, options)
        outdone = own.outdone_by([drawn], options)
        touching = drawn.log_depth - own.log_depth < options.same_depth
        harm += own.lift_beside(drawn, outdone, outdone & touching) / outdone.numel()
    veiling, on_surface = (harm > useful + 1 / options.pixels / 10) & ~part.prevailing
    part.drop(veiling, rival)
    part.refuted |= on_surface


def _close_holes(part: Evidence, parts: Sequence[Evidence], options: FusionOptions) -> None:
    """Takes back the dropped Gaussians without which the merge is less opaque than their part, in that part's views.

    A view that was chosen for a bare part may lie behind a wall that only another part has. From there, the wall looks
    like a floater. But a floater has a surface behind it in its own part's views, and a wall has none.
    """
    doubtful = part.dropped & ~part.refuted & ~part.overruled
    if not doubtful.any():
        return
    merged = union([each.gaussians[~each.dropped] for each in parts])
    lost = torch.zeros_like(part.weights)
    for camera in part.cameras:
        own = part.render(camera, options, whole=True)
        hole = (own.alpha - render(merged, camera).alpha).clamp_min(0)
        lost += own.lift(hole)[0] / hole.numel()
    needed = doubtful & (lost > options.hole * part.weights)
    part.dropped &= ~needed
    part.prevailing |= needed


def _drop_duplicates(part: Evidence, rival: Evidence, cameras: Sequence[Camera], options: FusionOptions) -> None:
    """Drops the Gaussians whose pixels in their part's own views the rival draws alike, and at least as finely."""
    shown, matched, blurred = torch.zeros(3, len(part.gaussians), device=part.weights.device)
    for camera in cameras:
        own = part.render(camera, options, whole=True)
        drawn = rival.render(camera, options)
        same = drawn.solid & ((drawn.log_depth - own.log_depth).abs() < options.same_depth)
        coarser = smoothed(((own.log_size - drawn.log_size) * same)[None])[0]
        alike = same & (own.difference(drawn) < options.alike) & (coarser > -options.finer)
        width = (own.log_size - own.log_depth).exp()
        outdone = same & drawn.reliable & (coarser > options.far_finer) & (width > options.visible_blur)
        sums = own.lift(torch.ones_like(alike), alike | outdone, outdone)
        shown += sums[0]
        matched += sums[1]
        blurred += sums[2]
    part.dropped |= part.majority(matched, shown, options.duplicate) & ~part.prevailing
    part.overruled |= part.majority(blurred, shown, options.duplicate) & ~part.prevailing


def distance_cut(placed: Sequence[Placed]) -> list[Gaussians[Tensor]]:
    """GaussReg's rule, for comparison: each part keeps the Gaussians that are nearest to its own centre."""
    points = [part.gaussians.numpy().means + part.gaussians.origin for part in placed]
    centres = np.stack([bounding_sphere(positions)[0] for positions in points])
    nearest = [np.linalg.norm(positions[:, None] - centres, axis=2).argmin(axis=1) for positions in points]
    return [part.gaussians[torch.from_numpy(nearest[index] == index)] for index, part in enumerate(placed)]
