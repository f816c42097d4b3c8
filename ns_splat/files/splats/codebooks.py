"""SOG's two quantisers: 256 levels for single values, and a palette for whole sets of SH coefficients."""

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene.blocks import blocks, for_blocks, in_threads
from ns_splat.scene.extent import sample

_CELLS = 256
_MAX_CELL_ENTRIES = 1024
_DROPPED_BITS = 12
_REPEATING = 0.99  # A sample with a larger share of distinct values does not come from a palette.


class Codebook:
    """256 levels, with density the cube root of the values' own, which minimises the squared error."""

    def __init__(self, values: np.ndarray) -> None:
        some = np.sort(np.append(sample(values, 50_000), [values.min(), values.max()])).astype(np.float64)
        levels = some[np.diff(some, prepend=-np.inf) > 0]
        if len(levels) > 256:
            knots = some[np.linspace(0, len(some) - 1, 1025).astype(int)]
            widest = (knots[-10] - knots[9]) / 2 or np.inf  # So that an outlier takes few of the levels.
            share = np.cumsum(np.diff(knots, prepend=knots[0]).clip(0, widest) ** (2 / 3))
            levels = np.interp(np.linspace(0, share[-1], 256), share, knots)
        self.levels = np.pad(levels, (0, 256 - len(levels)), "edge").astype(np.float32)
        # A table over a float's leading bits is several times faster than a search for each value.
        middles = np.arange(2 ** (32 - _DROPPED_BITS), dtype=np.uint32) << _DROPPED_BITS | 1 << _DROPPED_BITS - 1
        borders = (self.levels[1:] + self.levels[:-1]) / 2
        self._table = borders.searchsorted(middles.view(np.float32)).astype(np.uint8)

    def listed(self) -> list[float]:
        """The levels in no more digits than float32 has, for JSON."""
        return [float(str(level)) for level in self.levels]

    def indices(self, values: NDArray[np.float32]) -> NDArray[np.uint8]:
        return self._table.take(values.view(np.uint32) >> _DROPPED_BITS)


def palette(sh: np.ndarray, most: int = 2**16) -> tuple[NDArray[np.float32], NDArray[np.uint16]]:
    """Up to `most` entries (m, 3, k - 1) for the higher bands of `sh`, and each Gaussian's entry.

    k-means in two levels: coarse cells, then entries within each cell. A Gaussian is compared with some 500 centres,
    not with all.
    """
    count = len(sh)
    size = min(2**16, max(_CELLS, most), max(1024, 2 ** (count.bit_length() - 1)))
    if (exact := _exact_palette(sh, size)) is not None:
        return exact

    def vectors(rows: np.ndarray) -> np.ndarray:
        """With a 1 in the place of each constant coefficient, for `_nearest`."""
        picked = sh.take(rows, axis=0)
        picked[:, :, 0] = 1
        return picked.reshape(len(rows), -1)

    def quantise(rows: np.ndarray, entries: int) -> tuple[np.ndarray, np.ndarray]:
        centres = _k_means(vectors(sample(rows, 32 * entries)), entries, rounds=3)
        parts = [_nearest(vectors(rows[part]), centres) for part in blocks(len(rows))]
        return centres, np.concatenate(parts)

    everything = np.arange(count, dtype=np.uint32)
    coarse = _k_means(vectors(sample(everything, 64 * _CELLS)), min(_CELLS, 1 + count // 1024), rounds=6)
    cell_of = np.concatenate(for_blocks(lambda rows: _nearest(vectors(everything[rows]), coarse), count))
    ends = np.cumsum(np.bincount(cell_of))[:-1]
    cells = [rows for rows in np.split(cell_of.argsort(kind="stable"), ends) if len(rows)]
    shares = [min(_MAX_CELL_ENTRIES, 1 + len(rows) * (size - len(cells)) // count) for rows in cells]
    labels = np.empty(count, np.uint16)
    found = []
    used = 0
    results = in_threads(lambda cell: quantise(cells[cell], shares[cell]), range(len(cells)))
    for rows, (centres, nearest) in zip(cells, results, strict=True):
        labels[rows] = nearest + used
        found.append(centres)
        used += len(centres)
    return np.concatenate(found).reshape(used, 3, -1)[:, :, 1:], labels


def _exact_palette(sh: np.ndarray, size: int) -> tuple[NDArray[np.float32], NDArray[np.uint16]] | None:
    """`palette` without loss, for coefficients that came from one of at most `size` entries."""
    weights = np.random.default_rng(0).random(sh.shape[1:])
    weights[:, 0] = 0
    some = np.einsum("nck,ck->n", sample(sh), weights)
    if len(np.unique(some)) > _REPEATING * len(some):
        return None
    keys = np.concatenate(for_blocks(lambda rows: np.einsum("nck,ck->n", sh[rows], weights), len(sh)))
    _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
    return (sh[first, :, 1:], labels.astype(np.uint16)) if len(first) <= size else None


def _k_means(points: np.ndarray, count: int, rounds: int) -> np.ndarray:
    """At most `count` centres, started from distinct points."""
    rng = np.random.default_rng(0)
    _, distinct = np.unique(np.einsum("ij,j->i", points, rng.random(points.shape[1])), return_index=True)
    centres = points[rng.permutation(distinct)[:count]]
    for _ in range(rounds if len(distinct) > count else 0):
        nearest = _nearest(points, centres)
        members = np.bincount(nearest, minlength=len(centres))
        used = members > 0
        sums = np.add.reduceat(points[nearest.argsort(kind="stable")], (np.cumsum(members) - members)[used])
        centres[used] = sums / members[used, None]
    return centres


def _nearest(points: np.ndarray, centres: np.ndarray) -> NDArray[np.uint16]:
    """One product gives `p.c - c.c / 2`, which is largest for the nearest centre, since every first column is 1."""
    weights = centres.T.copy()
    weights[0] -= np.einsum("ij,ij->i", centres, centres) / 2
    parts = [(points[rows] @ weights).argmax(axis=1) for rows in blocks(len(points), 1024)]
    return np.concatenate(parts).astype(np.uint16)
