"""Whether the photos confirm that a template stands at one of the registered poses."""

from __future__ import annotations

from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from ns_instgs.finding.photometric import Match, RenderComparison
from ns_instgs.finding.point_cloud import PointCloud, Rows
from ns_instgs.finding.registration import distinct_poses, symmetries
from ns_instgs.finding.scene import SearchScene
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity

_SCORE = attrgetter("score")


def verify(scene: SearchScene, template: PointCloud, target: Rows, guesses: list[Similarity]) -> Similarity | None:
    """The guess that the photos of the target agree with best, refined by them. None if they show something else."""
    options = scene.thresholds.verification
    photos = scene.best_photos(target, options.views)
    if not photos or not guesses:
        return None
    gaussians = scene.gaussians[torch.from_numpy(template.rows).to(scene.gaussians.means.device)].with_sh_degree(0)
    rigid = guesses[0].scale == 1

    coarse = RenderComparison(gaussians, template, guesses[0], photos, options.coarse_side, options)
    rough = sorted(map(coarse.match, guesses), key=_SCORE, reverse=True)
    refined = [coarse.refine(match.pose, 4, rigid) for match in rough[:2]]
    best = max(refined, key=_SCORE)
    if best.score < options.min_coarse_score:
        return None
    turned = [coarse.match(best.pose @ turn) for turn in symmetries(template, scene.thresholds.registration)]
    rivals = sorted(rough[2:] + turned, key=_SCORE, reverse=True)[: options.rivals]
    refined += [coarse.refine(match.pose, 4, rigid) for match in rivals if match.score > 0.5 * rough[0].score]
    best = max(refined, key=_SCORE)

    fine = RenderComparison(gaussians, template, best.pose, photos, options.fine_side, options)
    close = distinct_poses([match.pose for match in refined if match.score > 0.8 * best.score], template)
    best = _best_turn(scene, gaussians, template, target, [fine.refine(pose, 4, rigid) for pose in close])
    if best.ncc < options.min_coarse_score:
        return None
    resized = fine.refine(best.pose, 4, rigid=False)
    if abs(np.log(resized.pose.scale / best.pose.scale)) > 0.02 and resized.score > best.score + options.min_ncc_gain:
        best = fine.refine(resized.pose, 4, rigid=False)

    if best.ncc < options.min_ncc:
        return None
    stretched, strain = fine.stretch(best.pose, 8)
    if strain > options.max_strain and stretched.ncc > best.ncc + options.min_ncc_gain:
        return None
    # Only a confirmed copy is worth the steps that a rough guess needs to converge.
    return fine.refine(best.pose, 6, rigid=best.pose.scale == 1).pose


def _best_turn(
    scene: SearchScene, gaussians: Gaussians[Tensor], template: PointCloud, target: Rows, matches: list[Match]
) -> Match:
    """The best match. Among nearly equal ones, hue from all sides decides, as light favours the turn that faces it."""
    options = scene.thresholds.verification
    best = max(matches, key=_SCORE)
    rivals = [match for match in matches if match.score > 0.8 * best.score and match.ncc > options.min_ncc]
    if len(distinct_poses([match.pose for match in rivals], template)) < 2:
        return best
    photos = scene.best_photos(target, options.turn_views)
    wide = RenderComparison(gaussians, template, best.pose, photos, options.fine_side, options)
    return max(rivals, key=lambda match: wide.match(match.pose).score + wide.hue_agreement(match.pose))
