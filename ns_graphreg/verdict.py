"""From the places that a search settled on to one answer, or a reason for none."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ns_graphreg.agreement import Agreement
from ns_graphreg.cliques import agreeing, consensus
from ns_graphreg.matching import Matches
from ns_graphreg.nodes import Nodes
from ns_graphreg.trials import AS_GOOD, BLURRED, SAME, SHARP, Candidate, Effort, Trials, likeness
from ns_splat.align.solving import degrees_between
from ns_splat.files.cache import Arrays
from ns_splat.scene.similarity import Similarity

DECISIVE = 0.55
"""With this likeness, no further places are sought."""
_FINEST, _POLISH = Effort(8, (4, 2, 1)), Effort(8, (4, 2))  # Only splats that are much alike share their finest detail.
_AVERAGE = Effort(14, (8, 8, 4, 2))  # Splats that agree less may be warped, and then many views must have a say.
_UNWARPED = 0.45  # Below this, rendering may have settled on one corner of a splat that drifts.
_RIVAL = 0.8  # of the best likeness
_GROUPS = "pose", "agreement", "fixed", "moving"


@dataclass(frozen=True, eq=False)
class Registration:
    fixed_from_moving: Similarity | None
    """None if it was refused."""
    agreement: Agreement | None = None
    matches: Matches | None = None
    """Those of objects and keypoints that agree with it."""
    reason: str = ""
    ambiguous: bool = False

    def arrays(self) -> Arrays:
        """For the cache."""
        if not (self.fixed_from_moving and self.agreement and self.matches is not None):
            return {"reason": np.array(self.reason), "ambiguous": np.array(self.ambiguous)}
        groups = zip(_GROUPS, (self.fixed_from_moving, self.agreement, *vars(self.matches).values()), strict=True)
        return {f"{name}.{key}": np.asarray(value) for name, group in groups for key, value in vars(group).items()}

    @staticmethod
    def from_arrays(arrays: Arrays) -> Registration:
        values: dict[str, Any] = {key: array if array.ndim else array.item() for key, array in arrays.items()}
        if "reason" in values:
            return Registration(None, **values)
        pose, seen, fixed, moving = (
            {key.partition(".")[2]: value for key, value in values.items() if key.startswith(name)} for name in _GROUPS
        )
        return Registration(Similarity(**pose), Agreement(**seen), Matches(Nodes(**fixed), Nodes(**moving)))


def verdict(trials: Trials, ranked: list[Candidate], matches: Matches, start: Similarity | None) -> Registration:
    near = "" if start is None else " near the given start"
    credible = [one for one in ranked if one.credible]
    rivals = [one for one in credible if one.agreement.likeness > _RIVAL * credible[0].agreement.likeness]
    if not rivals:
        return Registration(None, reason=f"no place was found{near} where they show the same surfaces")
    best = min(rivals, key=lambda one: trials.apart(start or Similarity(), one.fixed_from_moving))
    unmoved = trials.apart(best.fixed_from_moving, Similarity()) < SAME
    if len(rivals) > 1 and start is None and not unmoved:
        one, other = (rival.fixed_from_moving for rival in rivals[:2])
        apart = f"{degrees_between(one, other):.0f} degrees and {trials.apart(one, other):.0%} of its size apart"
        return Registration(None, reason=f"they fit in several ways, two of them {apart}", ambiguous=True)
    if best.loose:
        return Registration(None, reason="what they share is too narrow or too plain to fix it", ambiguous=True)
    found = _polished(trials, best, matches)
    if unmoved:
        overlap = trials.overlap(Similarity())
        found = Similarity() if likeness(overlap, Similarity(), 2) >= AS_GOOD * likeness(overlap, found, 2) else found
    return Registration(found, best.agreement, matches[agreeing(matches, found)])


def _polished(trials: Trials, best: Candidate, matches: Matches) -> Similarity:
    alike = best.agreement.likeness
    effort = _FINEST if alike > SHARP else _POLISH if alike > DECISIVE else _AVERAGE
    found = trials.tried(best.fixed_from_moving, effort).fixed_from_moving
    middle = consensus(matches, found, trials.fixed.size, trials.rigid) if alike < _UNWARPED else None
    return middle if middle and likeness(trials.overlap(middle), middle, 8) > BLURRED * alike else found
