"""A splat from straight above, without perspective, and the files that place that picture on a map."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ns_splat.files.atomic import replacing
from ns_splat.files.refusal import blaming
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.overview import Vector, is_subject, level_axes
from ns_splat.scene.rendering import render

EAST_NORTH_UP = np.eye(3)
_FRAMED = 0.998  # The share of the subject that each edge of the picture leaves inside.
_ALTITUDE = 50  # of the camera, in widths of the picture. From there a Gaussian's own shape has no perspective.
_SURVEYED = 1e4  # Projected coordinates lie farther than this from zero, and heights nearer, in metres.


@dataclass(frozen=True, eq=False)
class Orthophoto:
    """A picture from above, and where it lies along the axes that it was drawn in."""

    rgb: Tensor
    """(h, w, 3), over black."""
    alpha: Tensor
    pixel_size: float
    corner: Vector
    """The middle of the top left pixel: its distance from the world's zero to the right and to the top."""


def has_survey_coordinates(gaussians: Gaussians[Tensor]) -> bool:
    """Whether the splat lies as far out as eastings and northings do, at a height that a place on earth can have."""
    x, y, z = np.median(sample(gaussians.means).numpy(force=True), axis=0) + gaussians.origin
    return bool(np.hypot(x, y) > _SURVEYED > abs(z))


def axes_along_subject(gaussians: Gaussians[Tensor], up: Vector) -> Vector:
    """The picture's right, its top and `up` as rows, turned so that the subject fills the smallest rectangle."""
    means = sample(gaussians.means).numpy(force=True)
    level = level_axes(up)
    flat = means[is_subject(means)] @ level.T
    angles = np.radians(np.arange(180))
    ways = np.column_stack([np.cos(angles), np.sin(angles)])
    widths = np.ptp(np.quantile(flat @ ways.T, [0.02, 0.98], axis=0), axis=0)
    heights = np.roll(widths, 90)
    right = ways[np.where(widths >= heights, widths * heights, np.inf).argmin()] @ level
    return np.stack([right, np.cross(up, right), up])


@torch.no_grad()
def orthophoto(gaussians: Gaussians[Tensor], axes: Vector, longer_side: int, below: float | None = None) -> Orthophoto:
    """Looks down the last of the `axes`. It leaves out the sky, and all above the share `below` of the height."""
    means = gaussians.means.numpy(force=True)
    places = means @ axes.T
    kept = is_subject(means)
    if below is not None:
        floor, ceiling = np.quantile(places[kept, 2], [0.02, 0.98])
        kept &= places[:, 2] <= floor + below * (ceiling - floor)
    places = places[kept]
    gaussians = gaussians[torch.from_numpy(kept).to(gaussians.means.device)]
    low, high = np.quantile(sample(places, 100_000), [1 - _FRAMED, _FRAMED], axis=0)
    middle = (low + high) / 2
    spans = 1.04 * (high - low)[:2] + 6 * float(gaussians.log_scales.amax(dim=1).median().exp())
    pixel_size = float(spans.max() / longer_side)
    width, height = np.maximum(1, np.round(spans / pixel_size)).astype(int).tolist()

    # Each Gaussian moves sideways by just what the camera's perspective then takes back.
    places -= middle
    altitude = _ALTITUDE * max(spans.max(), places[:, 2].max())
    places[:, :2] *= 1 - places[:, 2:] / altitude
    moved = replace(gaussians, means=gaussians.means.new_tensor(places @ axes), origin=np.zeros(3))
    camera = Camera.looking_at(altitude * axes[2], np.zeros(3), axes[1], altitude / pixel_size, width, height)
    drawn = render(moved, camera)
    corner = (middle + axes @ gaussians.origin)[:2] + pixel_size * np.array([1 - width, height - 1]) / 2
    return Orthophoto(drawn.image, drawn.alpha, pixel_size, corner)


def sidecars(picture: Path) -> tuple[Path, Path]:
    """Where GIS programs look for a picture's world file, and for its coordinate system."""
    suffix = picture.suffix.lower()
    return picture.with_suffix(f".{suffix[1]}{suffix[-1]}w"), picture.with_name(f"{picture.name}.aux.xml")


def write_world_file(path: Path, photo: Orthophoto) -> None:
    """ESRI's six lines, for a picture with north at its top."""
    values = [photo.pixel_size, 0.0, 0.0, -photo.pixel_size, *photo.corner]
    with blaming(path), replacing(path) as temporary:
        temporary.write_text("".join(f"{value:.10f}\n" for value in values))


def write_coordinate_system(path: Path, latitude: float, longitude: float) -> None:
    """GDAL's sidecar for metres east and north of a place. Near the place, this projection is its tangent plane."""
    system = (
        'PROJCS["Local east-north",GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
        'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433]],PROJECTION["Transverse_Mercator"],'
        f'PARAMETER["latitude_of_origin",{latitude:.10f}],PARAMETER["central_meridian",{longitude:.10f}],'
        'PARAMETER["scale_factor",1],PARAMETER["false_easting",0],PARAMETER["false_northing",0],UNIT["metre",1]]'
    )
    with blaming(path), replacing(path) as temporary:
        temporary.write_text(f"<PAMDataset>\n  <SRS>{system}</SRS>\n</PAMDataset>\n")
