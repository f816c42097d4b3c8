"""Where a method put one of its inputs, as `report.json` lists it under `transforms`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ns_splat.scene.extent import sample
from ns_splat.scene.similarity import Similarity, Vectors

_PROBES = 64
_COMMON_KEYS = ("source", "capture", "accepted", "reason", "world_from_source", "probes", "size")


@dataclass(frozen=True, eq=False)
class Placement:
    """One input of `graphreg` or `ground`, with its place in the result or the reason why it has none."""

    source: Path
    world_from_source: Similarity | None
    """None if the input was refused."""
    probes: Vectors
    """Points (n, 3) in the source's frame, at which `ns-splat score` measures position errors."""
    size: float
    """The length that position errors are a share of, in the source's units."""
    reason: str | None = None
    """Why the input was refused."""
    capture: Path | None = None
    """The capture that the input was made from. A file of starts or truths may call the input by this name."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """The method's own keys of the entry, in JSON's types."""

    @staticmethod
    def refused(source: Path, reason: str) -> Placement:
        return Placement(source, None, np.empty((0, 3)), 1.0, reason)

    @property
    def accepted(self) -> bool:
        return self.world_from_source is not None

    def entry(self) -> dict[str, Any]:
        """The placement in JSON's types."""
        return {
            **_names(self.source, self.capture),
            "accepted": self.accepted,
            **({} if self.accepted else {"reason": self.reason}),
            "world_from_source": self.world_from_source and self.world_from_source.matrix.tolist(),
            "probes": sample(self.probes, _PROBES).tolist(),
            "size": self.size,
            **self.details,
        }

    @staticmethod
    def from_entry(entry: Mapping[str, Any]) -> Placement:
        """The inverse of `entry`."""
        return Placement(
            source=Path(entry["source"]),
            world_from_source=Similarity.from_matrix(entry["world_from_source"]) if entry["accepted"] else None,
            probes=np.reshape(entry["probes"], (-1, 3)),
            size=entry["size"],
            reason=entry.get("reason"),
            capture=entry["capture"] and Path(entry["capture"]),
            details={key: value for key, value in entry.items() if key not in _COMMON_KEYS},
        )


def placement_facts(
    placements: Iterable[Placement], frame_source: Path, frame_capture: Path | None = None
) -> dict[str, Any]:
    """The keys `transforms` and `frame` of `report.json`. `frame` names the input whose frame the result is in."""
    return {"transforms": [each.entry() for each in placements], "frame": _names(frame_source, frame_capture)}


def _names(source: Path, capture: Path | None) -> dict[str, str | None]:
    return {"source": str(source), "capture": str(capture) if capture else None}
