"""Photos warped into other cameras, through the depths that the splat has in the photos' own views.

Those depths are far more reliable than the splat's look from elsewhere. A surface counts only where two photos
show it and agree on its colour.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray
from torch import Tensor

from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import image_coordinates, unprojected, view_of

_NEIGHBOURS = 4  # photos that are asked about a point
_SAME_DEPTH = 0.03  # The share of a depth by which a photo's surface may differ from a point's.
_SAME_COLOUR = 0.12  # between two photos of one surface
_DEVIATION = 0.05  # of the colours that the photos give one pixel
_FLAT = 0.05  # An inverse depth that is farther from the mean around it lies on an outline, and blends two surfaces.
_WIDEST_GAP = 9  # Cells of a coarse depth map. Points that were seen at a grazing angle lie far apart from above.
_SWEEP = 0.7, 4.0, 100  # The least and the greatest inverse depth, as multiples of the splat's, and the steps.
_CLOUD = 100_000  # points, at most, from all photos together


@dataclass(frozen=True, eq=False)
class DepthPhoto:
    """A small copy of a training photo, at the splat's exposure, with the splat's depths."""

    index: int
    """Among the training photos."""
    camera: Camera
    pixels: Float[Tensor, "4 h w"]
    """Red, green, blue and depth. The depth is zero where the splat is not opaque, or the photo is masked."""


class Warper:
    """Draws what the photos say a camera sees. Points are relative to the origin of the Gaussians that it is given."""

    def __init__(self, photos: Sequence[DepthPhoto], gaussians: Gaussians[Tensor]) -> None:
        self.photos = photos
        self._frame = gaussians[:0].map(Tensor.clone)
        self._centres = np.stack([photo.camera.centre for photo in photos])
        self._projections = np.stack([_projection(photo.camera) for photo in photos])
        self.surfaces = {photo: self._confirmed_points(photo) for photo in photos}
        """The points (3, n) of each photo that another one confirms."""
        cloud = torch.cat(list(self.surfaces.values()), dim=1)
        self._cloud = cloud[:, :: 1 + cloud.shape[1] // _CLOUD].contiguous()

    def nearest(self, eye: NDArray[np.float64], subject: NDArray[np.float64], but: int = -1) -> list[DepthPhoto]:
        """The photos that show a point of the world most nearly from the side of `eye`, but for one index."""
        directions = self._centres - subject
        cosines = directions @ (eye - subject) / np.linalg.norm(directions, axis=1) / np.linalg.norm(eye - subject)
        x, y, depths = (self._projections @ [*subject, 1]).T
        merits = cosines + 2 * ((np.minimum(x, y) >= 0) & (np.maximum(x, y) < depths))
        return [self.photos[row] for row in np.argsort(-merits) if self.photos[row].index != but][:_NEIGHBOURS]

    def neighbours_of(self, photo: DepthPhoto) -> list[DepthPhoto]:
        depths = photo.pixels[3, ::4, ::4]
        depth = float(depths.where(depths > 0, torch.nan).nanmedian().nan_to_num(1.0))
        subject = photo.camera.centre + depth * photo.camera.camera_from_world.rotation[2]
        return self.nearest(photo.camera.centre, subject, but=photo.index)

    def confirmed(self, photo: DepthPhoto, others: Sequence[DepthPhoto], tolerance: float) -> Bool[Tensor, "h w"]:
        """The pixels whose surface one of the others shows at the same place, in the same colour."""
        points = unprojected(view_of(self._frame, photo.camera), photo.pixels[3])
        found = torch.zeros_like(photo.pixels[3], dtype=torch.bool)
        for other in others:
            colours, seen = self._look_up(other, points, tolerance)
            colours = exposed_like(colours, photo.pixels[:3], seen)
            found |= seen & ((colours - photo.pixels[:3]).abs().amax(dim=0) < _SAME_COLOUR)
        return found & (photo.pixels[3] > 0)

    def out_of_sight(self, photo: DepthPhoto, others: Sequence[DepthPhoto], tolerance: float) -> Bool[Tensor, "h w"]:
        """The pixels whose surface is in some of the others' views, but is hidden or masked in all of those."""
        points = unprojected(view_of(self._frame, photo.camera), photo.pixels[3]).flatten(1)
        in_view = torch.zeros_like(points[0], dtype=torch.bool)
        visible = in_view.clone()
        for other in others:
            coordinates, depths = image_coordinates(view_of(self._frame, other.camera), points)
            grid = coordinates.T[None, None]
            surface = F.grid_sample(other.pixels[None, 3:], grid, mode="nearest", align_corners=False).flatten()
            in_view |= coordinates.abs().amax(dim=0) < 1
            visible |= (depths > 0) & (surface > (1 - tolerance) * depths)
        return (in_view & ~visible).view_as(photo.pixels[3])

    def best_match(self, photo: DepthPhoto, pixels: Int[Tensor, " n"], others: Sequence[DepthPhoto]) -> float:
        """The share of the pixels whose colours two of the others show too, at the one depth that suits them best.

        The splat's own depths only set the range that is swept, so this finds what the splat still lacks.
        """
        depth = photo.pixels[3]
        view = view_of(self._frame, photo.camera)
        eye = unprojected(view, torch.zeros_like(depth))[:, :1, :1]
        rays = unprojected(view, torch.ones_like(depth)).flatten(1)[:, None, pixels] - eye
        depths = depth.flatten()[pixels].median() / torch.linspace(*_SWEEP, device=depth.device)
        points = eye + rays * depths[:, None]
        own = photo.pixels[:3].flatten(1)[:, None, pixels]
        differences = torch.stack([(self._look_up(other, points, 0)[0] - own).abs().amax(dim=0) for other in others])
        return float((differences < _SAME_COLOUR).float().mean(dim=2).topk(2, dim=0).values[1].max())

    def warped(
        self,
        camera: Camera,
        depth: Float[Tensor, "h w"],
        sources: Sequence[DepthPhoto],
        tolerance: float = _SAME_DEPTH,
        least: int = 1,
    ) -> tuple[Float[Tensor, "3 h w"], Bool[Tensor, "h w"]]:
        """The mean of the sources' colours at these depths, and where at `least` so many see them and all agree."""
        points = unprojected(view_of(self._frame, camera), depth)
        looks = [self._look_up(source, points, tolerance) for source in sources]
        weights = torch.stack([seen for _, seen in looks]).float()
        first, in_first = looks[0]
        colours = torch.stack([first, *(exposed_like(each, first, seen & in_first) for each, seen in looks[1:])])
        counts = weights.sum(dim=0)
        weights = (weights / counts.clamp_min(1))[:, None]
        mean = (weights * colours).sum(dim=0)
        variance = colours.sub_(mean).square_().mul_(weights).sum(dim=(0, 1)) / 3
        return mean, (counts >= least) & (variance < _DEVIATION**2)

    def _confirmed_points(self, photo: DepthPhoto) -> Float[Tensor, "3 n"]:
        small = photo.camera.resized(max(1, photo.camera.width // 2), max(1, photo.camera.height // 2))
        pixels = F.interpolate(photo.pixels[None], (small.height, small.width), mode="bilinear")[0]
        depth = pixels[3:]
        smooth = ((_blurred(1 / depth) * depth - 1).abs() < _FLAT)[0]
        kept = smooth & self.confirmed(DepthPhoto(photo.index, small, pixels), self.neighbours_of(photo), _SAME_DEPTH)
        return unprojected(view_of(self._frame, small), depth[0])[:, kept]

    def depth(self, camera: Camera, source: DepthPhoto) -> Float[Tensor, "h w"]:
        """The depth of the nearest confirmed point in each pixel, with gaps closed. It is vast where none is near."""
        width, height = max(1, camera.width // 3), max(1, camera.height // 3)
        points = torch.cat([self._cloud, self.surfaces[source]], dim=1)
        (x, y), depths = image_coordinates(view_of(self._frame, camera), points)
        # Points that are out of view land in a border of one pixel.
        columns = (x * (width / 2) + (width / 2 + 1)).clamp_(0, width + 1).long()
        rows = (y * (height / 2) + (height / 2 + 1)).clamp_(0, height + 1).long()
        inverse = depths.new_zeros(1, height + 2, width + 2)
        inverse.view(-1).scatter_reduce_(0, rows * (width + 2) + columns, 1 / depths, "amax")
        closed = -dilated(-dilated(inverse[:, 1:-1, 1:-1]))
        smooth = _blurred(closed.where(closed > 0, -dilated(-dilated(closed, _WIDEST_GAP), _WIDEST_GAP)))
        return 1 / F.interpolate(smooth[None], (camera.height, camera.width), mode="bilinear")[0, 0].clamp_min(1e-20)

    def _look_up(
        self, photo: DepthPhoto, points: Float[Tensor, "3 h w"], tolerance: float
    ) -> tuple[Float[Tensor, "3 h w"], Bool[Tensor, "h w"]]:
        """The photo's colours at the points, and whether it sees them."""
        coordinates, depths = image_coordinates(view_of(self._frame, photo.camera), points.flatten(1))
        grid = coordinates.T.reshape(1, *points.shape[1:], 2)
        found = F.grid_sample(photo.pixels[None], grid, align_corners=False)[0]
        depths = depths.view_as(found[3])
        return found[:3], (found[3] - depths).abs_() < tolerance * depths


def exposed_like(
    colours: Float[Tensor, "3 h w"], reference: Float[Tensor, "3 h w"], pixels: Bool[Tensor, "h w"]
) -> Float[Tensor, "3 h w"]:
    """The colours times the gain per channel that makes them match the reference on most of the pixels."""
    ratios = (reference[:, ::5, ::5] + 0.02) / (colours[:, ::5, ::5] + 0.02)
    gains = ratios.where(pixels[::5, ::5], torch.nan).flatten(1).nanmedian(dim=1).values
    return colours * gains.nan_to_num(1.0)[:, None, None]


def _projection(camera: Camera) -> NDArray[np.float64]:
    """The matrix (3, 4) to homogeneous coordinates in which the picture reaches from 0 to 1."""
    unit = camera.resized(1, 1)
    return np.array([[unit.fx, 0, unit.cx], [0, unit.fy, unit.cy], [0, 0, 1]]) @ camera.camera_from_world.matrix[:3]


def dilated(values: Float[Tensor, "1 h w"], size: int = 3) -> Float[Tensor, "1 h w"]:
    """The greatest value in the square around each pixel."""
    height, width = values.shape[1:]
    padded = F.pad(values, [size // 2] * 4, value=-torch.inf)
    rows = functools.reduce(torch.maximum, (padded[:, shift : shift + height] for shift in range(size)))
    return functools.reduce(torch.maximum, (rows[:, :, shift : shift + width] for shift in range(size)))


def _blurred(values: Float[Tensor, "1 h w"]) -> Float[Tensor, "1 h w"]:
    return F.avg_pool2d(values, 3, stride=1, padding=1, count_include_pad=False)
