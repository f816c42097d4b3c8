"""The reflected fit. A left-handed export mirrors a splat, and a nearly symmetric place then fits in a wrong pose.

Every reflection is a rotation of the one through the origin, which negates all positions.
"""

from dataclasses import replace

import numpy as np
from torch import Tensor

from ns_graphreg.matching.candidates import Matches
from ns_graphreg.matching.cliques import CliqueSearch, agreeing
from ns_graphreg.matching.hypotheses import after_icp, match_nodes
from ns_graphreg.parts import Part
from ns_graphreg.scene_graph.nodes import SceneGraph
from ns_graphreg.verification.verifier import Verifier
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity

# SIFT's 4 by 4 cells of 8 directions, in the order that they have in a mirrored picture.
_MIRRORED_SIFT = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


def mirror_fits_better(verifier: Verifier, fixed: SceneGraph, moving: SceneGraph, matches: Matches) -> bool:
    """Whether the moving splat's mirror image is placed with more inliers than any candidate, and as much merit.

    NCC alone cannot tell: turned over, the mirror image of a mostly flat place has as much, but on a smaller area.
    """
    options = verifier.options
    limits = verifier.limits
    inliers = max((agreeing(matches, one.pose, options.matching).sum() for one in verifier.credible), default=0)
    mirrored = match_nodes(fixed, _mirrored_graph(moving), verifier.fixed.gaussians.means.device, options)
    found = [one for one in CliqueSearch(mirrored, options).best(2) if len(one.inliers) > inliers]
    if not found:
        return False
    rival = Verifier(verifier.fixed, mirrored_part(verifier.moving), options)
    rival.refine([after_icp(rival.fixed, rival.moving, one, options.rigid) for one in found])
    ncc = max((limits.as_good * one.ncc for one in verifier.credible), default=limits.decisive_ncc)
    merit = max((limits.as_good * one.merit for one in verifier.credible), default=0)
    return any(one.ncc >= ncc and one.merit > merit for one in rival.credible)


def mirrored_part(part: Part) -> Part:
    """A part's reflection, whose views are its own flipped from left to right."""
    cameras = [_mirrored_camera(view.camera) for view in part.views]
    return Part(reflected(part.observed), options=part.options, given_cameras=cameras)


def reflected(gaussians: Gaussians[Tensor]) -> Gaussians[Tensor]:
    """The Gaussians, reflected through the origin."""
    signs = gaussians.sh.new_tensor([(-1) ** int(index**0.5) for index in range(gaussians.sh.shape[2])])
    return replace(gaussians, means=-gaussians.means, sh=gaussians.sh * signs, origin=-gaussians.origin)


def _mirrored_camera(camera: Camera) -> Camera:
    flip = np.diag([-1.0, 1, 1])
    pose = Similarity(-flip @ camera.camera_from_world.rotation, flip @ camera.camera_from_world.translation)
    return replace(camera, camera_from_world=pose, cx=camera.width - camera.cx)


def _mirrored_graph(graph: SceneGraph) -> SceneGraph:
    """The objects and keypoints that the reflection would have. A normal is negated, and an edge's direction twice."""
    old = graph.keypoints
    descriptors = old.descriptors[:, _MIRRORED_SIFT] if len(old) else old.descriptors
    keypoints = replace(old, positions=-old.positions, directions=old.directions * [[1], [-1]], descriptors=descriptors)
    return SceneGraph(replace(graph.objects, positions=-graph.objects.positions), keypoints)
