"""Work on a large NumPy splat a block of rows at a time: on every core, within the cache, and without a second copy."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ns_splat.scene import harmonics
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians, origin_for
from ns_splat.scene.similarity import Similarity

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_ROWS = 16384
_THREADS = min(8, os.cpu_count() or 1)  # Beyond these, NumPy calls on blocks only wait for the interpreter's lock.


def blocks(count: int, size: int = BLOCK_ROWS) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, a few items ahead of the consumer. NumPy does not warn of infinities or NaN in `function`."""
    quiet = lambda item: np.errstate(all="ignore")(function)(item)  # noqa: E731
    pool, pending = ThreadPoolExecutor(_THREADS), deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(quiet, item))
            if len(pending) > 2 * _THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def for_blocks(function: Callable[[slice], Result], count: int) -> list[Result]:
    return list(in_threads(function, blocks(count)))


def allocate(count: int, sh_degree: int) -> Gaussians[np.ndarray]:
    """With arbitrary values."""
    shapes = [(3,), (3,), (4,), (), (3, harmonics.coefficient_count(sh_degree))]
    means, log_scales, wxyz, logit_opacities, sh = (np.empty((count, *shape), np.float32) for shape in shapes)
    return Gaussians(means, log_scales, wxyz, logit_opacities, sh)


def assign(target: Gaussians[np.ndarray], source: Gaussians[np.ndarray]) -> None:
    for name, array in target.parameters().items():
        array[...] = getattr(source, name)


def keep_in_place(gaussians: Gaussians[np.ndarray], keep: NDArray[np.bool_]) -> Gaussians[np.ndarray]:
    """`gaussians[keep]`, in the memory of `gaussians`, which is spoilt."""
    kept = np.flatnonzero(keep)
    for rows in blocks(len(kept)):
        assign(gaussians[rows], gaussians[kept[rows]])
    return gaussians[: len(kept)]


def transform_in_place(gaussians: Gaussians[np.ndarray], target_from_source: Similarity) -> Gaussians[np.ndarray]:
    """`gaussians.transformed(target_from_source)`, in the memory of `gaussians`, which is spoilt."""
    origin = origin_for(target_from_source.apply(sample(gaussians.means, 100_000) + gaussians.origin))

    def move(rows: slice) -> None:
        block = gaussians[rows]
        means = target_from_source.apply(block.means + block.origin) - origin
        assign(block, block.transformed(target_from_source))
        block.means[...] = means

    for_blocks(move, len(gaussians))
    return replace(gaussians, origin=origin)


def joined(splats: Sequence[Gaussians[np.ndarray]]) -> Gaussians[np.ndarray]:
    """All the Gaussians as one splat, at the highest SH degree, with the origin and render mode of the first."""
    first = splats[0]
    if len(splats) == 1:
        return first
    whole = allocate(sum(map(len, splats)), max(splat.sh_degree for splat in splats))
    rest = whole
    for splat in splats:
        for rows in blocks(len(splat)):
            assign(rest[rows], splat[rows].with_sh_degree(whole.sh_degree).with_origin(first.origin))
        rest = rest[len(splat) :]
    return replace(whole, origin=first.origin, antialiased=first.antialiased)


def together(first: Gaussians[Any], second: Gaussians[Any]) -> Gaussians[Any]:
    """`joined` for tensors, which stay on their device."""
    import torch

    if not len(second):
        return first
    degree = max(first.sh_degree, second.sh_degree)
    ours, theirs = (part.with_sh_degree(degree).parameters() for part in (first, second.with_origin(first.origin)))
    arrays: dict[str, Any] = {name: torch.cat([ours[name].detach(), theirs[name].detach()]) for name in ours}
    return replace(first, **arrays)
