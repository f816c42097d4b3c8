"""Points with the pixels that observe them, which bundle adjustment needs and training does not."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene.photo import Points
from ns_splat.scene.similarity import Similarity

NO_POINTS = Points(np.empty((0, 3)), np.empty((0, 3), np.uint8))

Observations = tuple[NDArray[np.float64], list[int]]
"""One photo's pixel positions (n, 2), and the rows of the points that they show."""


@dataclass(frozen=True, eq=False)
class Tracks:
    """Points, and where some photos show them."""

    points: Points
    observations: dict[str, Observations]
    """By the name of the photo."""

    def __len__(self) -> int:
        return len(self.points.positions)

    @staticmethod
    def joined(parts: Sequence[Tracks]) -> Tracks:
        """The points of all parts, in their order."""
        observations: dict[str, Observations] = {}
        first_row = 0
        for part in parts:
            for name, (pixels, rows) in part.observations.items():
                _add(observations, name, pixels, [first_row + row for row in rows])
            first_row += len(part)
        positions = np.concatenate([NO_POINTS.positions, *(part.points.positions for part in parts)])
        colours = np.concatenate([NO_POINTS.rgb, *(part.points.rgb for part in parts)])
        return Tracks(Points(positions, colours), observations)

    def also_seen(self, other: Tracks) -> Tracks:
        """With the observations that `other` has of the same points."""
        observations = dict(self.observations)
        for name, seen in other.observations.items():
            _add(observations, name, *seen)
        return replace(self, observations=observations)

    def at(self, positions: NDArray[np.float64]) -> Tracks:
        """The same tracks, with their points at other positions."""
        return replace(self, points=replace(self.points, positions=positions))

    def transformed(self, target_from_source: Similarity) -> Tracks:
        return self.at(target_from_source.apply(self.points.positions))

    def renamed(self, names: Mapping[str, str]) -> Tracks:
        return replace(self, observations={names[name]: seen for name, seen in self.observations.items()})

    def without(self, names: Container[str]) -> Tracks:
        """Without the observations in the named photos."""
        return replace(self, observations={name: seen for name, seen in self.observations.items() if name not in names})

    def seen_twice(self, names: Iterable[str]) -> Tracks:
        """With only the observations of those points that at least two of the named photos show."""
        seen = {name: self.observations[name] for name in names if name in self.observations}
        counts = np.zeros(len(self), np.intp)
        for _, rows in seen.values():
            counts[rows] += 1
        kept = {
            name: (pixels[counts[rows] > 1], [row for row in rows if counts[row] > 1])
            for name, (pixels, rows) in seen.items()
        }
        return replace(self, observations=kept)


NO_TRACKS = Tracks(NO_POINTS, {})


def _add(observations: dict[str, Observations], name: str, pixels: NDArray[np.float64], rows: list[int]) -> None:
    earlier_pixels, earlier_rows = observations.get(name, (np.empty((0, 2)), []))
    observations[name] = np.concatenate([earlier_pixels, pixels]), earlier_rows + rows
