"""Fewer Gaussians for nearly the same picture, by merging them. It needs no views and no torch."""

from ns_splat.shrinking.budget import FileSize, within_budget
from ns_splat.shrinking.merging import merged

__all__ = ["FileSize", "merged", "within_budget"]
