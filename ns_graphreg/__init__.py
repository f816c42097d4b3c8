"""Graph-GSReg: register splats of one place, and merge them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ns_graphreg.method import GraphRegResult


def run(**options: Any) -> "GraphRegResult":
    """Does what `ns-train graphreg` does. The arguments are the fields of `ns_graphreg.options.GraphRegOptions`."""
    from ns_graphreg.method import GraphRegJob
    from ns_graphreg.options import GraphRegOptions
    from ns_splat.job.runner import run_job

    return run_job(GraphRegJob(GraphRegOptions(**options)))
