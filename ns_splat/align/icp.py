"""Point-to-point ICP, from many starts at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.spatial import KDTree

from ns_splat.align.closed_form import fit_similarities
from ns_splat.scene.similarity import Similarity, Vectors

_APPROXIMATION = 0.3  # With soft weights, a neighbour may be this share farther than the nearest, which is faster.


def icp(
    source: Vectors,
    target: KDTree,
    guesses: Sequence[Similarity],
    reaches: Iterable[float],
    rigid: bool = True,
    soft: bool = False,
) -> list[Similarity]:
    """Refines each guess of `target_from_source`, with one iteration for each of `reaches`.

    A reach is a distance in the target's units. Points that have no neighbour within it are left out, or with `soft`
    are weighted down (Geman-McClure). With `rigid`, each guess keeps its scale. A guess that pairs fewer than three
    points stays where it is.
    """
    if not guesses:
        return []
    rotations = np.stack([guess.rotation for guess in guesses])
    translations = np.stack([guess.translation for guess in guesses])
    first_scales = np.array([guess.scale for guess in guesses])
    scaled = first_scales[:, None, None] * source
    growths = np.ones(len(guesses))
    for reach in reaches:
        moved = scaled @ (growths[:, None, None] * rotations).swapaxes(1, 2) + translations[:, None]
        if soft:
            distances, nearest = target.query(moved, eps=_APPROXIMATION)
            weights = 1 / (1 + np.square(distances / reach)) ** 2
        else:
            distances, nearest = target.query(moved, distance_upper_bound=reach)
            weights = np.isfinite(distances).astype(np.float64)
        paired = np.count_nonzero(weights, axis=1) >= 3
        partners = target.data.take(nearest[paired], axis=0, mode="clip")
        fits = fit_similarities(scaled[paired], partners, weights[paired], "rigid" if rigid else "least-squares")
        rotations[paired], translations[paired], growths[paired] = fits
    return [
        Similarity(*parts) for parts in zip(rotations, translations, (first_scales * growths).tolist(), strict=True)
    ]
