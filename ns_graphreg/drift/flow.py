"""Dense matches between two splats, by optical flow between their renders through one camera."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float

from ns_graphreg.drift.uncertainty import whitening_of
from ns_graphreg.rgbd import Rgbd
from ns_graphreg.thresholds import DriftOptions
from ns_graphreg.verification.overlap import Overlap, RenderPair, local_mean
from ns_splat.align.deformation import Deformation, PointMatches


def render_matches(overlap: Overlap, deformation: Deformation, options: DriftOptions) -> list[PointMatches]:
    """For each of the overlap's views, matches from the moving part's frame to the fixed one's.

    The moving part is drawn with the similarity that the deformation has in that view, and the flow finds the rest.
    """
    found = []
    for of_fixed, index in overlap.views:
        points = (overlap.fixed if of_fixed else overlap.moving).surface[index]
        points = points[np.isfinite(points).all(axis=1)]
        pose = deformation.around(deformation.around(overlap.points).inverse().apply(points) if of_fixed else points)
        seen = _flow_matches(overlap.render_view(of_fixed, index, pose, options.factor), options)
        if of_fixed:
            found.append(PointMatches(pose.inverse().apply(seen.target), seen.source, seen.whitening))
        else:
            whitening = seen.whitening @ pose.inverse().matrix[:3, :3]
            found.append(PointMatches(seen.source, pose.apply(seen.target), whitening))
    return found


def _flow_matches(pair: RenderPair, options: DriftOptions) -> PointMatches:
    """From points of the view's own splat to the same points of the other, all in the frame of the first.

    A match is sure across edges, unsure along them, and vague in depth.
    """
    camera = pair.own.camera
    if min(camera.width, camera.height) < 32:  # Too small for the flow's pyramid.
        return PointMatches(np.empty((0, 3)), np.empty((0, 3)), np.empty((0, 3, 3)))
    flow = _flow(pair)
    followed = replace(pair, other=_warped(pair.other, flow))
    good = local_mean(followed.both.float()) > 0.99
    good &= (followed.ncc > options.min_ncc) & (followed.details[1].amin(dim=0) > 1)
    good &= followed.gap.abs() < options.same_depth
    step = max(1, round((camera.width * camera.height / options.matches_per_view) ** 0.5))
    rows, columns = (good[step // 2 :: step, step // 2 :: step].nonzero().numpy(force=True) * step + step // 2).T
    pixels = np.column_stack([columns, rows]) + 0.5
    sources = pair.own.points(pixels)
    targets = camera.rays(pixels + flow[rows, columns]) * followed.other.depths(pixels)[:, None]
    whitening = whitening_of(camera, sources, options)
    whitening[:, :2] = _across_edges(followed, rows, columns) @ whitening[:, :2]
    return PointMatches(sources, camera.camera_from_world.inverse().apply(targets), whitening)


def _flow(pair: RenderPair) -> Float[np.ndarray, "h w 2"]:
    """Where each pixel of the splat's own render lies in the other's, by dense inverse search on their details."""
    import cv2

    own, other = (128 + 40 * pair.details[0].mean(dim=1)).clamp(0, 255).byte().contiguous().numpy(force=True)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(0)
    search.setVariationalRefinementIterations(0)
    return search.calc(own, other, None)  # type: ignore[call-overload]


def _warped(view: Rgbd, flow: Float[np.ndarray, "h w 2"]) -> Rgbd:
    """The view with each pixel fetched from where the flow points."""
    height, width = view.solid.shape
    pixels = np.indices((height, width))[::-1].transpose(1, 2, 0) + 0.5 + flow
    grid = view.rgb.new_tensor(2 * pixels / [width, height] - 1)
    layers = torch.cat([view.rgb, view.depth[..., None], view.solid[..., None]], dim=2).permute(2, 0, 1)
    fetched = F.grid_sample(layers[None], grid[None], align_corners=False)[0]
    return Rgbd(view.camera, fetched[:3].permute(1, 2, 0), fetched[3], fetched[4] > 0.99)


def _across_edges(pair: RenderPair, rows: np.ndarray, columns: np.ndarray) -> Float[np.ndarray, "n 2 2"]:
    """The square root of the structure tensor at these pixels, scaled so that its surest direction has length 1."""
    down, across = torch.gradient(pair.details[0].mean(dim=(0, 1)))
    sums = local_mean(torch.stack([across * across, across * down, across * down, down * down])).numpy(force=True)
    strengths, directions = np.linalg.eigh(sums[:, rows, columns].T.reshape(-1, 2, 2))
    shares = strengths.clip(min=0) / strengths[:, 1:].clip(min=1e-12)
    return np.sqrt(shares)[..., None] * directions.swapaxes(1, 2)
