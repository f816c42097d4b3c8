"""Whether a candidate is a copy of a template, or a part of one, and in what pose."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ns_instgs.finding.comparing import Comparison, Likeness
from ns_instgs.finding.registration import distinct, poses, symmetries
from ns_instgs.finding.shapes import Rows, Shape
from ns_instgs.finding.site import Site
from ns_splat.scene.similarity import Similarity

_SIGHTS, _RIVALS = 4, 6
_COARSE, _FINE = 36, 72  # pixels
_HOPEFUL, _ALIKE = 0.2, 0.35  # Correlations of edges: coarse, and in the end.
_BETTER = 0.05  # The gain in that correlation which a change of size or of proportions must bring to be believed.
_SOLID, _SHOWN = 0.85, 0.4
_LARGER = 4.0  # The most that one copy may be larger than another.
_STRAIN = 0.04  # of the radius


@dataclass(frozen=True, eq=False)
class _Trial:
    pose: Similarity
    likeness: Likeness

    @staticmethod
    def after(steps: int, comparison: Comparison, pose: Similarity, rigid: bool = True) -> _Trial:
        pose = comparison.aligned(pose, steps, rigid)
        return _Trial(pose, comparison.likeness(pose))


def _merit(trial: _Trial) -> float:
    return trial.likeness.edges * trial.likeness.solid * min(1, trial.likeness.shown / 0.7)


def scales(template: Shape, target: Shape) -> list[float]:
    """Those worth trying: 1 if the target could be a part, and the ratio of the radii if the proportions agree."""
    ratio = target.radius / template.radius
    proportional = np.abs(target.extents / target.radius - template.extents / template.radius).max() < 0.08
    return [1.0] * (0.4 < ratio < 1.3) + [ratio] * bool(proportional and 0.1 < abs(np.log(ratio)) < np.log(_LARGER))


def match(site: Site, template: Shape, target: Shape) -> Similarity | None:
    """`copy_from_template`, if the target is one."""
    for scale in scales(template, target):
        guesses = poses(template, target, scale, site.up, site.surfaces)
        if guesses and (pose := confirmed(site, template, target.rows, guesses)):
            return pose
    return None


def confirmed(site: Site, template: Shape, target: Rows, guesses: list[Similarity]) -> Similarity | None:
    """The guess that the photos of the target agree with best, refined by them. None if they show something else."""
    gaussians, sights, rigid = site.part(template.rows), site.best_sights(target, _SIGHTS), guesses[0].scale == 1
    if not sights:
        return None
    coarse = Comparison(gaussians, template, guesses[0], sights, _COARSE)
    rough = sorted((_Trial.after(0, coarse, pose) for pose in guesses), key=_merit, reverse=True)
    better = [_Trial.after(4, coarse, one.pose, rigid) for one in rough[:2]]
    if max(map(_merit, better)) < _HOPEFUL:
        return None
    # Only a small mark may tell the turns of a symmetric object apart.
    best = max(better, key=_merit)
    turned = [_Trial.after(0, coarse, best.pose @ spin) for spin in symmetries(template)]
    rivals = sorted(rough[2:] + turned, key=_merit, reverse=True)[:_RIVALS]
    better += [_Trial.after(4, coarse, one.pose, rigid) for one in rivals if _merit(one) > 0.5 * _merit(rough[0])]
    best = max(better, key=_merit)
    fine = Comparison(gaussians, template, best.pose, sights, _FINE)
    finalists = distinct([one.pose for one in better if _merit(one) > 0.8 * _merit(best)], template)
    best = max((_Trial.after(5, fine, pose, rigid) for pose in finalists), key=_merit)
    resized = _Trial.after(4, fine, best.pose, rigid=False)
    if abs(np.log(resized.pose.scale / best.pose.scale)) > 0.02 and _merit(resized) > _merit(best) + _BETTER:
        best = _Trial.after(4, fine, resized.pose, rigid=False)
    if best.likeness.edges < _ALIKE or best.likeness.solid < _SOLID or best.likeness.shown < _SHOWN:
        return None
    stretched, strain = fine.strained(best.pose, 8)
    return None if strain > _STRAIN and stretched.edges > best.likeness.edges + _BETTER else best.pose
