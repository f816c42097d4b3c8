"""A budget in Gaussians or in bytes. A compressed format's size depends on the values, so it is found by writing."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.splats import write_splat
from ns_splat.progress import working
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.scene_edits import Scene
from ns_splat.shrinking.merging import merged
from ns_splat.training.budget import MIN_GAUSSIANS, parse_budget, parse_size

logger = logging.getLogger(__name__)

Writer = Callable[[InstancedScene[Any], Path], None]

_TRIES = 6
_CLOSE = 0.003  # A count within this share of the last one ends the search.


def within_budget(scene: Scene, budget: str, output: Path, write: Writer) -> Scene:
    """The scene merged down to a count, to a share, or to a size of the file that `write` makes of it."""
    given = scene.background
    limit = parse_size(budget)
    size = None if limit is None else FileSize(limit, output, write)
    if scene.templates:
        raise InputError(f"--budget would undo the instances in {output.name}; to have that, convert to .ply first")
    count = parse_budget(budget, len(given)) if size is None else size.count(given)
    if count >= len(given):
        logger.info(f"Its {len(given):,} Gaussians are within --budget {budget}, so none is merged.")
        return scene
    smaller = merged(given, count)
    return InstancedScene(smaller if size is None else size.fitted(smaller, merged))


@dataclass(frozen=True)
class FileSize:
    limit: int
    """The most bytes that the file may take."""
    output: Path
    """Only its name matters, for the format."""
    write: Writer = write_splat

    def of(self, gaussians: Gaussians[Any]) -> int:
        """The bytes of all the format's files together."""
        logging.disable(logging.INFO)  # What the format leaves out is said once, of the real file.
        try:
            with tempfile.TemporaryDirectory() as folder:
                self.write(InstancedScene(gaussians.numpy()), Path(folder, self.output.name))
                return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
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

    def fitted(self, gaussians: Gaussians[Any], fewer: Callable[[Any, int], Gaussians[Any]]) -> Gaussians[Any]:
        """A splat that nearly fits, once `fewer` has brought it down to a count that the file has room for."""
        while (size := self.of(gaussians)) > self.limit:
            count = int((1 - _CLOSE) * len(gaussians) * self.limit / size)
            if count < 1:
                raise self._impossible()
            gaussians = fewer(gaussians, count)
        return gaussians

    def _impossible(self) -> InputError:
        return InputError(f"--budget: {self.limit:,} bytes of {self.output.name} cannot hold {MIN_GAUSSIANS} Gaussians")
