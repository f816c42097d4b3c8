"""Fewer Gaussians for nearly the same picture, by merging them. A count needs no views and no torch."""

from ns_splat.shrinking.allocation import allocate_bytes
from ns_splat.shrinking.budget import within_budget
from ns_splat.shrinking.file_size import FileSize
from ns_splat.shrinking.merging import MergeTree, merged

__all__ = ["FileSize", "MergeTree", "allocate_bytes", "merged", "within_budget"]
