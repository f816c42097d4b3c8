"""The former names of `closed_form`, `distances` and `gauss_newton`, until every method has switched."""

from __future__ import annotations

from ns_splat.align.closed_form import fit_similarity
from ns_splat.align.distances import degrees_between, distance_between
from ns_splat.align.gauss_newton import Pivot
from ns_splat.scene.similarity import Similarity, Vectors

__all__ = ["Vectors", "degrees_between", "distance_between", "nudge", "umeyama"]


def umeyama(source: Vectors, target: Vectors, rigid: bool = False, weights: Vectors | None = None) -> Similarity:
    return fit_similarity(source, target, weights, "rigid" if rigid else "least-squares")


def nudge(step: Vectors, pivot: Vectors, length: float) -> Similarity:
    return Pivot(pivot, length).update(step)
