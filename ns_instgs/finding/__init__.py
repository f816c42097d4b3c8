"""Finding the objects that a splat holds several copies of. `search.py` joins the steps."""

from ns_instgs.finding.repeats import Copy, Repeat
from ns_instgs.finding.search import Search, check_search, find_repeats

__all__ = ["Copy", "Repeat", "Search", "check_search", "find_repeats"]
