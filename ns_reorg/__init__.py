"""ReorgGS: rebuild a stalled splat from its own distribution."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ns_reorg.method import ReorgResult


def run(**options: Any) -> ReorgResult:
    """Does what `ns-train reorg` does. The arguments are the fields of `ns_reorg.options.ReorgOptions`."""
    from ns_reorg.method import ReorgJob
    from ns_reorg.options import ReorgOptions
    from ns_splat.job.runner import run_job

    return run_job(ReorgJob(ReorgOptions(**options)))
