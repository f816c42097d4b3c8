"""Whether a candidate is a copy of a template, or a part of one, and in what pose."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ns_instgs.finding.comparing import Comparison, Likeness
from ns_instgs.finding.registration import distinct, poses
from ns_instgs.finding.shapes import Shape
from ns_instgs.finding.site import Site
from ns_splat.scene.similarity import Similarity

_SIGHTS, _RIVALS = 4, 8
_COARSE, _FINE = 36, 72  # pixels
_HOPEFUL, _ALIKE = 0.2, 0.35  # Correlations of edges: coarse, and in the end.
_SOLID, _SHOWN = 0.8, 0.4


@dataclass(frozen=True, eq=False)
class Match:
    copy_from_template: Similarity
    likeness: Likeness

    @property
    def fits(self) -> bool:
        return self.likeness.edges > _ALIKE and self.likeness.solid > _SOLID and self.likeness.shown > _SHOWN


def match(site: Site, template: Shape, target: Shape) -> Match | None:
    """The best pose, if there is any hope. Equal sizes are tried first, and the ratio of the radii next."""
    ratio = target.radius / template.radius
    proportional = np.abs(target.extents / target.radius - template.extents / template.radius).max() < 0.08
    scales = [1.0] * (0.4 < ratio < 1.3) + [ratio] * bool(proportional and not 0.9 < ratio < 1.1)
    found = None
    for scale in scales:
        if guesses := poses(template, target, scale, site.up, site.surfaces):
            found = _by_photos(site, template, target, guesses) or found
            if found and found.fits:
                break
    return found


def _by_photos(site: Site, template: Shape, target: Shape, guesses: list[Similarity]) -> Match | None:
    gaussians, sights = site.part(template.rows), site.best_sights(target.rows, _SIGHTS)
    rigid = guesses[0].scale == 1

    def judged(comparison: Comparison, pose: Similarity) -> Match:
        return Match(pose, comparison.likeness(pose))

    def merit(found: Match) -> float:
        return found.likeness.edges * found.likeness.solid * min(1, found.likeness.shown / 0.7)

    coarse = Comparison(gaussians, template, guesses[0], sights, _COARSE)
    rough = sorted((judged(coarse, pose) for pose in guesses), key=merit, reverse=True)
    better = [judged(coarse, coarse.aligned(one.copy_from_template, 4, rigid)) for one in rough[:2]]
    if max(map(merit, better)) < _HOPEFUL:
        return None
    # Only a small mark may tell the turns of a symmetric object apart.
    rivals = [one for one in rough[2:_RIVALS] if merit(one) > 0.5 * merit(rough[0])]
    better += [judged(coarse, coarse.aligned(one.copy_from_template, 4, rigid)) for one in rivals]
    best = max(better, key=merit)
    fine = Comparison(gaussians, template, best.copy_from_template, sights, _FINE)
    finalists = distinct([one.copy_from_template for one in better if merit(one) > 0.8 * merit(best)], template)
    return max((judged(fine, fine.aligned(pose, 5, rigid)) for pose in finalists), key=merit)
