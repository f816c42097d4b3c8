"""Adam in torch operations."""

from __future__ import annotations

from torch import Tensor

from shared_cuda.arguments import Launch, Sink


def adam(_: Launch, values: Tensor, period: int, sink: Sink, step: tuple[float, ...]) -> None:
    assert sink.gradient is not None and sink.mean is not None and sink.square is not None
    beta1, beta2, epsilon = step[:3]
    sink.mean.lerp_(sink.gradient, 1 - beta1)
    sink.square.mul_(beta2).addcmul_(sink.gradient, sink.gradient, value=1 - beta2)
    rates = values.new_full((period,), sink.rate)
    rates[:1].fill_(sink.leading_rate)
    direction = sink.mean / sink.square.sqrt().add_(epsilon)
    # Through `data`, which like a kernel leaves autograd's version count alone.
    values.data.view(-1, period).addcmul_(direction.view(-1, period), rates, value=-1)
