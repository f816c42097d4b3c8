"""What a checkpoint keeps for `ns-eval` and the viewer. It is stored format: tensors and plain values."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ns_ground.outcome import Outcome
from ns_ground.reference import Reference
from ns_ground.report import trimmed
from ns_splat.scene.camera import Camera
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced

_CAMERAS = 48  # drawn for each collection, beside those of the compared photos
_PIXELS = 120_000


def findings(reference: Reference, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The figures and cameras of the collections. Until it is verified, each stands at its best hypothesis."""
    placed = [outcome for outcome in outcomes if outcome.world_from_source]
    figures = {"collections": len(outcomes), "collections_placed": len(placed)} | {
        name: statistics.mean(values)
        for name, values in {
            "feature_error_before": [each.error_before for each in placed if each.error_before is not None],
            "feature_error_after": [each.evidence.error for each in placed if each.evidence],
            "corners_in_place": [each.evidence.share for each in placed if each.evidence],
        }.items()
        if values
    }
    shown = [found for outcome in outcomes if (found := _collection(outcome))]
    return {"version": 1, "colours": reference.colours, "collections": shown, "figures": figures}


def camera_of(view: dict[str, Any]) -> Camera:
    return Camera(Similarity.from_matrix(view["camera_from_world"]), *view["lens"])


def _collection(outcome: Outcome) -> dict[str, Any] | None:
    searched = outcome.search.hypotheses if outcome.search else []
    best = outcome.evidence.hypothesis if outcome.evidence else next(iter(searched), None)
    if best is None or outcome.search is None or outcome.reason:
        return None
    meta = outcome.evidence.meta if outcome.evidence else outcome.search.meta
    photos = {photo.name: photo for photo in meta.within(_PIXELS)}
    views = []
    dropped = trimmed(best, list(photos))
    cameras = {shot.name: shot.camera for shot in evenly_spaced(outcome.collection.capture.shots, _CAMERAS)}
    for name, camera in (cameras | {name: photo.camera for name, photo in photos.items()}).items():
        views.append(
            {
                "name": name,
                "camera_from_world": camera.transformed(best.world_from_source).camera_from_world.matrix.tolist(),
                "lens": [*np.array([camera.fx, camera.fy, camera.cx, camera.cy]).tolist(), camera.width, camera.height],
                "trimmed": name in dropped,
                "rgb": torch.from_numpy(photos[name].rgb) if name in photos else None,
            }
        )
    return {"name": outcome.collection.name, "views": views}
