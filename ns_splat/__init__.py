"""What the methods share, and the plain `splat` method."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ns_splat.job.results import Result


def run(**options: Any) -> Result:
    """Trains a splat as `ns-train splat` does. It takes the fields of `ns_splat.job.options.PlainOptions`."""
    from ns_splat.cutout.job import PlainJob
    from ns_splat.job.options import PlainOptions
    from ns_splat.job.runner import run_job

    return run_job(PlainJob(PlainOptions(**options)))
