"""Finding the objects that a splat holds several copies of."""

from typing import TYPE_CHECKING, Any

from ns_instgs.finding.repeats import Copy, Repeat, Search

if TYPE_CHECKING:
    from ns_instgs.finding.search import find_repeats

__all__ = ["Copy", "Repeat", "Search", "find_repeats"]


def __getattr__(name: str) -> Any:
    """Every `ns-*` command imports `Search`, and should not wait for what the search needs."""
    if name != "find_repeats":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ns_instgs.finding.search import find_repeats

    return find_repeats
