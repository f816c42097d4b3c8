"""Finding the objects that a splat holds several copies of."""

from ns_instgs.finding.repeats import Copy, Repeat, Search
from ns_instgs.finding.search import find_repeats

__all__ = ["Copy", "Repeat", "Search", "find_repeats"]
