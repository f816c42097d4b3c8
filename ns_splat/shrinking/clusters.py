"""Groups of Gaussians while they are merged, and what a further merge would cost the picture.

A cost is the squared difference between the pictures before and after, summed over the image plane and averaged over
the directions of view. Between Gaussians that has a closed form.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene import extent, harmonics
from ns_splat.scene.blocks import for_blocks
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.pooling import covariances_of

Floats = NDArray[np.float32]

_ROWS = [0, 1, 2, 0, 0, 1]  # A symmetric matrix is held as its entries xx, yy, zz, xy, xz and yz.
_COLUMNS = [0, 1, 2, 1, 2, 2]
_BLUR = 1 / 600  # radii. So much does a pixel blur a view of the whole splat. It gives a needle an area.
_BLURS = (0.2, 0.5)  # The range of that blur, in typical Gaussians. A large scene is also seen from nearer.
_LARGEST = 1e8  # typical Gaussians. Float32 holds the fourth power of this length.
_CONTRAST = 0.05  # The squared difference in colour that is assumed between a Gaussian and what lies behind it.
_ORBIT = 3.0  # Viewers stay within this many median radii, so what lies beyond looks smaller with its distance.
_HIDDEN = 0.02  # The importance of a Gaussian that no view shows, where 1 is usual.
_SATURATION = 0.65  # See `density_of`.


def density_of(opacities: np.ndarray) -> np.ndarray:
    """A measure of opacity that adds up where Gaussians overlap, as optical depth does, but is finite at 1."""
    return opacities / (1 - _SATURATION * opacities)


def opacity_of(densities: np.ndarray) -> np.ndarray:
    return densities / (1 + _SATURATION * densities)


class Scale(NamedTuple):
    """The lengths by which all the groups of one splat are measured."""

    unit: float
    """The size of a typical Gaussian."""
    blur: float
    """That of a pixel, in units."""

    @staticmethod
    def of(gaussians: Gaussians[np.ndarray]) -> Scale:
        unit = extent.typical_size(gaussians)
        radius = extent.bounding_sphere(gaussians.means)[1]
        return Scale(unit, float(np.clip(_BLUR * radius / unit, *_BLURS)))

    def areas(self, log_scales: np.ndarray) -> np.ndarray:
        """What `Clusters.areas` would be for Gaussians of these sizes."""
        variances = np.exp(2 * log_scales.T.astype(np.float64)) / self.unit**2 + self.blur**2
        return np.sqrt(_squared_areas(np.vstack([variances, np.zeros_like(variances)])))


@dataclass(frozen=True)
class Clusters:
    """One column of `table` for each group. Lengths are in typical Gaussians of the splat."""

    table: Floats

    means = property(lambda self: self.table[0:3])
    covariances = property(lambda self: self.table[3:9])
    colours = property(lambda self: self.table[9:12])
    importances = property(lambda self: self.table[12], doc="The factor on a group's errors.")
    masses = property(lambda self: self.table[13], doc="The members' densities times their areas, summed.")
    weights = property(lambda self: self.table[14], doc="The part of the mass that shows. It weights the moments.")
    areas = property(lambda self: self.table[15])

    @staticmethod
    def of(gaussians: Gaussians[np.ndarray]) -> Clusters:
        """A group for each Gaussian."""
        unit, blur = Scale.of(gaussians)
        centre = extent.bounding_sphere(gaussians.means)[0]
        distances = extent.distances_from(centre, gaussians.means).clip(max=_LARGEST * unit)
        orbit = _ORBIT * max(float(np.median(distances)), unit)
        clusters = Clusters(np.empty((16, len(gaussians)), np.float32))

        def fill(rows: slice) -> None:
            given = gaussians[rows]
            block = Clusters(clusters.table[:, rows])
            block.means[:] = ((given.means - centre) / unit).clip(-_LARGEST, _LARGEST).T
            covariances = covariances_of(given)[:, _ROWS, _COLUMNS].T / unit**2
            block.covariances[:] = covariances / np.maximum(1, covariances.max(axis=0) / _LARGEST**2)
            block.covariances[:3] += blur**2
            block.colours[:] = (0.5 + harmonics.DC * given.sh[:, :, 0]).clip(0, 1).T
            block.importances[:] = 1 / np.maximum(1, distances[rows] / orbit) ** 2
            block.areas[:] = np.sqrt(_squared_areas(block.covariances))
            block.masses[:] = density_of(1 / (1 + np.exp(-given.logit_opacities))).clip(min=1e-6) * block.areas
            block.weights[:] = block.masses

        for_blocks(fill, len(gaussians))
        return clusters

    def weigh(self, shown: np.ndarray) -> None:
        """Weights each group by how much of its mass some views show, which replaces the guess from its distance."""
        exposures = shown / self.masses
        usual = np.median(exposures[exposures > 0]) if exposures.any() else 1.0
        self.importances[:] = (exposures / usual).clip(max=1 / _HIDDEN**2) + _HIDDEN
        self.weights[:] = self.masses * self.importances

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitem__(self, columns: np.ndarray) -> Clusters:
        return Clusters(self.table.take(columns, axis=1))

    def joined(self, other: Clusters) -> Clusters:
        """Each group with the one in the same column of `other`."""
        share = other.weights / (self.weights + other.weights)
        both = Clusters(self.table + share * (other.table - self.table))
        both.covariances[:] += share * (1 - share) * _outer(other.means - self.means)
        both.masses[:] = self.masses + other.masses
        both.weights[:] = self.weights + other.weights
        both.areas[:] = np.sqrt(_squared_areas(both.covariances))
        return both

    def joining_costs(self, other: Clusters) -> Floats:
        """The cost of `joined`: that of the two colours becoming one, and that of the two shapes becoming one."""
        both = self.joined(other)
        theirs = other.weights / both.weights
        ours = 1 - theirs
        offsets = _outer(other.means - self.means)
        own = 0.5 / self.areas
        others = 0.5 / other.areas
        shared = _overlaps(self.covariances + other.covariances, offsets, 1.0)
        contrast = np.square(self.colours - other.colours).mean(axis=0)
        colour = contrast * (ours * theirs) ** 2 * (own + others - 2 * shared)
        before = ours**2 * own + theirs**2 * others + 2 * ours * theirs * shared
        across = ours * _overlaps(self.covariances + both.covariances, offsets, theirs)
        across += theirs * _overlaps(other.covariances + both.covariances, offsets, ours)
        shape = before + 0.5 / both.areas - 2 * across
        return (colour.clip(min=0) + _CONTRAST * shape.clip(min=0)) * both.masses * both.masses * both.importances

    def dropping_costs(self) -> Floats:
        return _CONTRAST * 0.5 / self.areas * self.masses * self.masses * self.importances


def _outer(vectors: Floats) -> Floats:
    return vectors[_ROWS] * vectors[_COLUMNS]


def _squared_areas(covariances: Floats) -> Floats:
    """The determinant of a covariance's projection, summed over three orthogonal views. Any three give the same."""
    xx, yy, zz, xy, xz, yz = covariances
    return np.maximum(xx * (yy + zz) + yy * zz - xy * xy - xz * xz - yz * yz, 1e-6 * np.square(xx + yy + zz))


def _overlaps(summed: Floats, offsets: Floats, reach: Floats | float) -> Floats:
    """The integral of the product of two projected Gaussians of mass 1, up to a constant factor.

    `summed` is the sum of their covariances. They lie `reach` times a vector apart, whose outer product is `offsets`.
    """
    xx, yy, zz = summed[:3]
    squared_areas = _squared_areas(summed)
    across = offsets[0] * (yy + zz) + offsets[1] * (xx + zz) + offsets[2] * (xx + yy)
    across -= 2 * (offsets[3:] * summed[3:]).sum(axis=0)
    return np.exp(-0.5 * (reach * reach * across / squared_areas).clip(0, 60)) / np.sqrt(squared_areas)
