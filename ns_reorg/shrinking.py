"""A budget in bytes. A compressed format's size depends on the values, so it is found by writing the file."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.files.splats import write_splat
from ns_splat.progress import working
from ns_splat.scene.blocks import together
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import shown_weights
from ns_splat.training.budget import MIN_GAUSSIANS
from ns_splat.training.unseen import set_aside

_TRIES = 6
_CLOSE = 0.003  # A count within this share of the last one ends the search.


@dataclass(frozen=True)
class FileSize:
    limit: int
    """The most bytes that the file may take."""
    output: Path
    """Only its name matters, for the format."""

    def of(self, gaussians: Gaussians[Any]) -> int:
        """The bytes of all the format's files together."""
        logging.disable(logging.INFO)  # What the format leaves out is said once, of the real file.
        try:
            with tempfile.TemporaryDirectory() as folder:
                write_splat(gaussians, Path(folder, self.output.name))
                return sum(file.stat().st_size for file in Path(folder).iterdir())
        finally:
            logging.disable(logging.NOTSET)

    @working("Measuring the file's size")
    def count(self, gaussians: Gaussians[Any]) -> int:
        """About how many of the Gaussians fit, from even samples of them."""
        given = gaussians.numpy()
        count = len(given)
        size = self.of(given)
        if size <= self.limit:
            return count
        slope = None
        for _ in range(_TRIES):
            wanted = max(MIN_GAUSSIANS, count + int((self.limit - size) / (slope or size / count)))
            if wanted >= len(given) or abs(wanted - count) <= _CLOSE * count:
                break
            smaller = self.of(given[np.linspace(0, len(given) - 1, wanted).astype(int)])
            slope = max(1.0, (smaller - size) / (wanted - count))  # Bytes for each further Gaussian.
            count = wanted
            size = smaller
        if count == MIN_GAUSSIANS and size > self.limit:
            raise self._impossible()
        return min(wanted, len(given) - 1)

    def trimmed(self, gaussians: Gaussians[Tensor], photos: Sequence[Photo]) -> Gaussians[Tensor]:
        """The splat without as many of the least visible as the file has no room for."""
        while (size := self.of(gaussians)) > self.limit:
            count = int((1 - _CLOSE) * len(gaussians) * self.limit / size)
            if count < 1:
                raise self._impossible()
            shown, spared = set_aside(gaussians, photos, count)
            gaussians = together(most_visible(shown, count - len(spared), photos), spared)
        return gaussians

    def _impossible(self) -> InputError:
        return InputError(f"--budget: {self.limit:,} bytes of {self.output.name} cannot hold {MIN_GAUSSIANS} Gaussians")


def most_visible(gaussians: Gaussians[Tensor], count: int, photos: Sequence[Photo]) -> Gaussians[Tensor]:
    """The `count` Gaussians that the photos show most, in their order."""
    weights = shown_weights(gaussians, photos)
    return gaussians[weights.topk(min(count, len(weights))).indices.sort().values]
