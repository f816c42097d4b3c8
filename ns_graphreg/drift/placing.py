"""Putting the registered parts into the first one's frame, each bent onto its neighbours if it has drifted."""

from collections.abc import Mapping, Sequence

from ns_graphreg.drift.bending import find_drift
from ns_graphreg.fusion.union import Placed
from ns_graphreg.parts import Part
from ns_graphreg.register import Layout
from ns_splat.scene.similarity import Vectors


def place(parts: Sequence[Part], layout: Layout, gains: Mapping[int, Vectors], bend: bool) -> dict[int, Placed]:
    """The parts that have a pose, by index. The first is the frame of the result, and is never bent."""
    placed = {0: Placed.of(parts[0], layout.poses[0])}
    in_world = {0: parts[0]}
    links = [*layout.used, *(pair[::-1] for pair in layout.used)]
    while index := next((later for earlier, later in links if earlier in placed and later not in placed), None):
        pose = layout.poses[index]
        neighbours = [in_world[earlier] for earlier, later in links if later == index and earlier in placed]
        drift = find_drift(parts[index], pose, neighbours) if bend else None
        placed[index] = Placed.of(parts[index], drift or pose, gains.get(index))
        in_world[index] = placed[index].as_part()
    return dict(sorted(placed.items()))
