"""InstGS: store repeated objects once, and render them instanced."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ns_instgs.method import InstgsResult


def run(**options: Any) -> InstgsResult:
    """Does what `ns-train instgs` does. The arguments are the fields of `ns_instgs.options.InstgsOptions`."""
    from ns_instgs.method import InstgsJob
    from ns_instgs.options import InstgsOptions
    from ns_splat.job.runner import run_job

    return run_job(InstgsJob(InstgsOptions(**options)))
