"""Finding the objects that a splat holds several copies of."""

from ns_instgs.finding.repeats import Copy, Repeat, Search

__all__ = ["Copy", "Repeat", "Search"]
