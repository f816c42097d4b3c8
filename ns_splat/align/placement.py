"""Where a method put one of its inputs, as `report.json` lists it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene.extent import sample
from ns_splat.scene.similarity import Similarity

_PROBES = 64


@dataclass(frozen=True, eq=False)
class Placement:
    source: Path
    world_from_source: Similarity | None
    """None if it was refused."""
    probes: NDArray[np.float64]
    """(n, 3), in the source's frame: the points that `ns-splat score` measures position errors at."""
    size: float
    """What those errors are a share of, in the source's units."""
    reason: str | None = None
    """Why it was refused."""
    capture: Path | None = None
    """That of a run. It may be what a file of starts or truths calls the source."""

    def entry(self) -> dict[str, Any]:
        """For the list `transforms`."""
        placed = self.world_from_source
        return {
            "source": str(self.source),
            "capture": self.capture and str(self.capture),
            "accepted": placed is not None,
            **({"reason": self.reason} if placed is None else {}),
            "world_from_source": placed and placed.matrix.tolist(),
            "probes": sample(self.probes, _PROBES).tolist(),
            "size": self.size,
        }
