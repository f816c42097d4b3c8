"""The processes that share one run, through `torch.distributed`. A process that is alone pays nothing for these.

All ranks must make the same calls in the same order.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.progress import track

Item = TypeVar("Item")
Value = TypeVar("Value")

_alone = ContextVar("alone", default=False)


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() and not _alone.get() else 1


@contextmanager
def alone() -> Iterator[None]:
    """In the block, this process works as if there were no others, which may be waiting for it."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def from_first(value: Any) -> Any:
    """Rank 0's value."""
    if count() == 1:
        return value
    sent = [_encoded(None if rank() else value)]
    with _connected():
        dist.broadcast_object_list(sent, device=torch.device("cpu"))
    return _decoded(sent[0]) if rank() else value


def shared_out(items: Sequence[Item], work: Callable[[Item], Value], doing: str) -> list[Value]:
    """`work` of every item, each done by one rank. What one rank refuses, all refuse. `doing` names the stage."""
    if count() == 1:
        return [work(item) for item in track(items, doing)]
    own: list[Value] | InputError
    try:
        own = [work(item) for item in track(items[rank() :: count()], doing)]
    except InputError as refusal:
        own = refusal
    received: list[Any] = [None] * count()
    with _connected():
        dist.all_gather_object(received, _encoded(own))
    shares = [_decoded(each) for each in received]
    for share in shares:
        if isinstance(share, InputError):
            raise share
    return [shares[index % count()][index // count()] for index in range(len(items))]


def add_up(tensors: Sequence[Tensor]) -> None:
    """Replaces each by its sum over the ranks, which is the same on all of them to the last bit."""
    sums = torch.cat([tensor.flatten() for tensor in tensors])
    with _connected():
        dist.all_reduce(sums)
    for tensor, own in zip(tensors, sums.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(own.view_as(tensor))


def largest(number: int) -> int:
    """Over the ranks. It waits for no GPU."""
    if count() == 1:
        return number
    with _connected():
        dist.all_reduce(agreed := torch.tensor(number), dist.ReduceOp.MAX)
    return int(agreed)


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # gloo has no class of its own for this.
        cause = str(error).rpartition("] ")[2].partition(". ")[0]
        raise ConnectionError(f"another process of the run has ended or cannot be reached ({cause})") from error


def _encoded(value: Any) -> bytes:
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def _decoded(content: bytes) -> Any:
    """What lay on the sender's GPU goes to this rank's."""

    def place(storage: Any, where: str) -> Any:
        return storage if where == "cpu" else storage.cuda()

    return torch.load(io.BytesIO(content), place, weights_only=False)
