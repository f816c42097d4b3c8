"""How many Gaussians a file has room for. A compressed file's size depends on the values, so it is found by writing."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.splats import read_splat, write_splat
from ns_splat.files.splats.sog_coarsening import with_coarse_looks, with_coarse_positions, with_shared_harmonics
from ns_splat.progress import working
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.shrinking.clusters import Clusters
from ns_splat.training.budget import MIN_GAUSSIANS

Splat = Gaussians[np.ndarray]
Writer = Callable[[InstancedScene[Any], Path], None]
Cut = Callable[[int], Splat]
"""Gives a splat at any count."""

_TRIES = 6
_CLOSE = 0.005  # A file within this share of the limit is full.
_SOG_NAMES = (".sog", "meta.json", ".html", ".htm")


class Detail(NamedTuple):
    """How much of each Gaussian a file keeps. Only a SOG has a use for the last two."""

    sh_degree: int = 3
    coarseness: int = 0
    """Of the rounding, as `with_coarse_positions` takes it."""
    sharing: int = 1
    """The Gaussians for each entry of the palette of higher SH bands."""


FULL_DETAIL = Detail()


@dataclass(frozen=True)
class FileSize:
    """A limit on a file's size, and how much of each Gaussian the file keeps."""

    limit: int
    """The most bytes that the file may take."""
    output: Path
    """Only its name matters, for the format."""
    write: Writer = write_splat
    detail: Detail = FULL_DETAIL

    @property
    def is_sog(self) -> bool:
        return self.output.name.lower().endswith(_SOG_NAMES)

    def rounded(self, gaussians: Gaussians[Any]) -> Splat:
        """With only the detail that is kept."""
        return with_coarse_looks(self._with_rounded_positions(gaussians), self.detail.coarseness)

    @contextmanager
    def written(self, gaussians: Gaussians[Any]) -> Iterator[Path]:
        """A temporary file of these very Gaussians."""
        disabled = logging.root.manager.disable
        logging.disable(max(disabled, logging.WARNING))  # What the format changes is said once, of the real file.
        try:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, self.output.name)
                self.write(InstancedScene(gaussians.numpy()), path)
                yield path
        finally:
            logging.disable(disabled)

    def as_stored(self, gaussians: Splat) -> Splat:
        """With the positions and the higher SH bands that a reader of their file would get, in any order."""
        rounded = self._with_rounded_positions(gaussians)
        if self.is_sog:
            return rounded
        with self.written(rounded) as path:
            return read_splat(path).with_origin(rounded.origin)

    def of(self, gaussians: Gaussians[Any]) -> int:
        """The bytes of all the format's files together."""
        with self.written(gaussians) as path:
            return sum(file.stat().st_size for file in path.parent.rglob("*") if file.is_file())

    def holds(self, gaussians: Gaussians[Any]) -> bool:
        """Whether they fit as they are. No real splat takes less than a byte a Gaussian, so that is not tried."""
        return len(gaussians) <= self.limit and self.of(gaussians) <= self.limit

    def room(self, cut: Cut, guess: int, most: int, tolerance: float = _CLOSE) -> int:
        """About how many Gaussians fit once they are rounded, up to `most`, or 0 if not even the fewest do.

        The search ends at a step of less than the share `tolerance`.
        """
        fewest = min(MIN_GAUSSIANS, most)
        count = int(np.clip(guess, fewest, most))
        last_count = last_size = 0
        for _ in range(_TRIES):
            size = self.of(self.rounded(cut(count)))
            if count == fewest and size > self.limit:
                return 0
            slope = max(1.0, (size - last_size) / (count - last_count))  # Bytes for each further Gaussian.
            last_count = count
            last_size = size
            count = int(np.clip(count + (self.limit - size) / slope, fewest, most))
            if abs(count - last_count) <= tolerance * min(count, last_count):
                break
        return count

    @working("Measuring the file's size")
    def count(self, gaussians: Gaussians[Any]) -> int:
        """About how many of the Gaussians fit, from even samples of them."""
        given = gaussians.numpy()
        most = len(given)
        if count := self.room(lambda count: given[np.linspace(0, most - 1, count).astype(int)], most, most):
            return count
        raise self.impossible()

    @working("Filling the file")
    def filled(self, cut: Cut, guess: int, most: int) -> Splat:
        """The rounded splat of as many Gaussians as fit."""
        count = self.room(cut, guess, most) or MIN_GAUSSIANS
        return self.fitted(self.rounded(cut(count)), lambda _, fewer: self.rounded(cut(fewer)))

    def fitted(self, gaussians: Gaussians[Any], fewer: Callable[[Any, int], Gaussians[Any]]) -> Gaussians[Any]:
        """A splat that nearly fits, once `fewer` has brought it down to a count that the file has room for."""
        margin = _CLOSE / 2
        while (size := self.of(gaussians)) > self.limit:
            count = int((1 - margin) * len(gaussians) * self.limit / size)
            if count < 1:
                raise self.impossible()
            gaussians = fewer(gaussians, count)
            margin = min(2 * margin, 0.5)  # A file's fixed part makes the estimate too high.
        return gaussians

    def trimmed(self, gaussians: Gaussians[Any]) -> Splat:
        """Finishes a splat that nearly fits, and was tuned after `as_stored`. Its positions are not rounded again."""
        return self.fitted(with_coarse_looks(gaussians.numpy(), self.detail.coarseness), _most_visible)

    def impossible(self) -> InputError:
        return InputError(f"--budget: {self.limit:,} bytes of {self.output.name} cannot hold {MIN_GAUSSIANS} Gaussians")

    def _with_rounded_positions(self, gaussians: Gaussians[Any]) -> Splat:
        kept = gaussians.numpy().with_sh_degree(min(gaussians.sh_degree, self.detail.sh_degree))
        return with_coarse_positions(with_shared_harmonics(kept, self.detail.sharing), self.detail.coarseness)


def _most_visible(gaussians: Splat, count: int) -> Splat:
    """The outermost Gaussians stay too, as a SOG's grid of positions would shift without them."""
    masses = Clusters.of(gaussians).masses
    masses[np.append(gaussians.means.argmin(axis=0), gaussians.means.argmax(axis=0))] = np.inf
    return gaussians[np.sort(np.argsort(-masses)[:count])]
