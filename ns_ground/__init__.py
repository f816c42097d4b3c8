"""Places photo collections in one reference model (Scene Grounding in the Wild)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ns_ground.method import GroundResult


def run(**options: Any) -> GroundResult:
    """Does what `ns-train ground` does. The arguments are the fields of `ns_ground.options.GroundOptions`."""
    from ns_ground.method import GroundJob
    from ns_ground.options import GroundOptions
    from ns_splat.job.runner import run_job

    return run_job(GroundJob(GroundOptions(**options)))
