"""What has become of one collection."""

from __future__ import annotations

from dataclasses import dataclass, field

from ns_ground.collection import Collection
from ns_ground.optimisation.descent import Hypothesis
from ns_ground.optimisation.search import Search
from ns_ground.verification.evidence import Evidence, examine
from ns_splat.scene.similarity import Similarity

OWN = "the reference itself"
SHARED = "shared photos"


@dataclass(eq=False)
class Outcome:
    """A collection with its search, and the evidence for its best place."""

    collection: Collection
    """In its own frame. Once it is placed, it has the adjusted cameras and points."""
    search: Search | None = None
    """None if the collection has no photo to look for."""
    evidence: Evidence | None = None
    """For its best place, even if that is refused."""
    reason: str | None = None
    """Why it is refused."""
    error_before: float | None = None
    """The feature error at the given start, or else at the start that led to its best place."""
    tied_to: list[str] = field(default_factory=list)

    @property
    def world_from_source(self) -> Similarity | None:
        return self.evidence.world_from_source if self.evidence and self.reason is None else None

    def accept(self, hypothesis: Hypothesis) -> None:
        """Takes a place that is known without the reference's corners."""
        search = self.search
        assert search is not None
        self.evidence = examine(search.reference, search.meta, hypothesis, hypothesis.start, search.options)
        self.error_before = search.error_at(search.given or hypothesis.start)
        self.reason = None
