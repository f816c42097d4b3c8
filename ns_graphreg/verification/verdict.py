"""From a pair's candidates to one pose, or a reason for none."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ns_graphreg.drift.bending import best_similarity
from ns_graphreg.matching.candidates import Matches
from ns_graphreg.matching.cliques import CliqueSearch, agreeing
from ns_graphreg.verification.agreement import Agreement, ncc_at
from ns_graphreg.verification.verifier import Candidate, Pyramid, Verifier
from ns_splat.align.distances import degrees_between
from ns_splat.files.cache import Arrays
from ns_splat.scene.similarity import Similarity, Vectors

_FINEST = Pyramid(8, (4, 2, 1))  # Only splats that are much alike share their finest detail.
_FINE = Pyramid(8, (4, 2))


@dataclass(frozen=True, eq=False)
class Registration:
    fixed_from_moving: Similarity
    agreement: Agreement
    inliers: Vectors
    """The positions of the matched objects and keypoints that agree with the pose, in the fixed part's frame."""
    object_inliers: int


@dataclass(frozen=True)
class Refusal:
    reason: str
    specific: bool = False
    """Whether the two splats do have something in common, so that the reason says more than another pair's."""
    mirrored: bool = False


def verdict(verifier: Verifier, matches: Matches) -> Registration | Refusal:
    """Accepts the best candidate unless it has a rival. A start, or being aligned already, decides between rivals."""
    credible = verifier.credible
    start = verifier.start
    rivals = [one for one in credible if one.ncc > verifier.limits.rival * credible[0].ncc]
    if not rivals:
        return Refusal(
            f"no place was found{' near the given start' if start else ''} where they show the same surfaces"
        )
    best = min(rivals, key=lambda one: verifier.distance(start or Similarity(), one.pose))
    unmoved = verifier.same(best.pose, Similarity())
    if len(rivals) > 1 and start is None and not unmoved:
        two = rivals[0].pose, rivals[1].pose
        apart = f"{degrees_between(*two):.0f} degrees and {verifier.distance(*two):.0%} of its size apart"
        return Refusal(f"they fit in several ways, two of them {apart}", specific=True)
    if best.degenerate:
        return Refusal("what they share is too narrow or too plain to fix it", specific=True)
    if start is None and not unmoved and _outvoted(verifier, best, matches):
        return Refusal("they agree only weakly in one place, and more of their matches point to another")
    pose = _polished(verifier, best)
    if unmoved:
        overlap = verifier.overlap(Similarity())
        if ncc_at(overlap, Similarity(), 2) >= verifier.limits.as_good * ncc_at(overlap, pose, 2):
            pose = Similarity()
    inliers = matches[agreeing(matches, pose, verifier.options.matching)]
    return Registration(pose, best.agreement, inliers.fixed.positions, int(inliers.of_objects.sum()))


def _outvoted(verifier: Verifier, best: Candidate, matches: Matches) -> bool:
    """Whether the NCC is not decisive, and far more matches agree on another pose, as in a room turned round."""
    if best.ncc >= verifier.limits.decisive_ncc:
        return False
    factor, margin = verifier.limits.outvoted
    needed = factor * agreeing(matches, best.pose, verifier.options.matching).sum() + margin
    return any(len(one.inliers) > needed for one in CliqueSearch(matches, verifier.options).best(1))


def _polished(verifier: Verifier, best: Candidate) -> Similarity:
    limits = verifier.limits
    options = verifier.options
    if best.ncc < limits.decisive_ncc and options.ablation.refine:
        return best_similarity(verifier.fixed, verifier.moving, best.pose, options.rigid, options.drift)
    return verifier.refined(best.pose, _FINEST if best.ncc > limits.sharp_ncc else _FINE).pose


def to_arrays(found: Registration | Refusal) -> Arrays:
    """A verdict in the form that the cache stores."""
    values = vars(found)
    if isinstance(found, Registration):
        values = values | vars(found.fixed_from_moving) | vars(found.agreement)
    return {key: np.asarray(value) for key, value in values.items() if not isinstance(value, Similarity | Agreement)}


def from_arrays(arrays: Arrays) -> Registration | Refusal:
    values: dict[str, Any] = {key: array if array.ndim else array.item() for key, array in arrays.items()}
    if "reason" in values:
        return Refusal(**values)
    pose, seen = ([values.pop(each.name) for each in fields(kind)] for kind in (Similarity, Agreement))
    return Registration(Similarity(*pose), Agreement(*seen), **values)
