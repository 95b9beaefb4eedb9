"""The normaliser of a softmax over many keys, with one buffer for logits, probabilities and their gradient."""

from typing import Any

import torch
from torch import Tensor

from gcvqae.kernels.dense import product, training_dtype

_MASKED = -1e4  # finite, so that a row with every key masked has no NaN


def log_partition(queries: Tensor, keys: Tensor, bias: Tensor, masked: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """logsumexp(queries @ keys' + bias) by rows, leaving out the `masked` (row, key) cells."""
    return _LogPartition.apply(queries, keys, bias, masked)


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, bias: Tensor, masked: tuple[Tensor, Tensor] | None) -> Tensor:
        dtype = training_dtype(queries.device)
        queries, keys = queries.to(dtype), keys.to(dtype)
        logits = product(queries, keys.T).add_(bias)
        if masked is not None:
            logits[masked] = _MASKED
        peak = logits.amax(1)
        probabilities = torch.softmax(logits, 1, out=logits)
        ctx.save_for_backward(queries, keys, probabilities.to(dtype))
        return peak - probabilities.amax(1).log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:  # type: ignore[override]
        queries, keys, probabilities = ctx.saved_tensors
        by_row = gradient[:, None].to(queries.dtype)
        to_queries = product(probabilities, keys) * gradient[:, None]
        return to_queries, product(probabilities.T, queries * by_row), product(by_row.T, probabilities)[0], None
