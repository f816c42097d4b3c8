"""What the methods share, and the plain `splat` method."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ns_splat.job.results import Result


def run(**options: Any) -> Result:
    """Trains a splat as `ns-train splat` does. The arguments are the fields of `ns_splat.job.options.Options`."""
    from ns_splat.job.options import Options
    from ns_splat.job.runner import run_job
    from ns_splat.method import SplatJob

    return run_job(SplatJob(Options(**options)))
