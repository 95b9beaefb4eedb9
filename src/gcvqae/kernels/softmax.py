"""The normaliser of a softmax over many keys, with one buffer for logits, probabilities and their gradient."""

from typing import Any

import torch
from torch import Tensor

from gcvqae.kernels.dense import product, training_dtype
from gcvqae.kernels.sparse import SparseRows

_MASKED = -1e4  # finite, so that a row with every key masked has no NaN


def log_partition(queries: Tensor, keys: Tensor, bias: Tensor, masked: tuple[Tensor, Tensor]) -> Tensor:
    """logsumexp(queries @ keys' + bias) by rows, leaving out the `masked` (row, key) cells."""
    return _Softmax.apply(queries, keys, bias, masked, None)


def multinomial_loss(queries: Tensor, keys: Tensor, bias: Tensor, targets: SparseRows) -> Tensor:
    """Minus the sum of each row's targets' log-probabilities under softmax(queries @ keys' + bias)."""
    return targets.lengths * _Softmax.apply(queries, keys, bias, None, targets)


class _Softmax(torch.autograd.Function):
    """Each row's logsumexp, less the mean logit of its targets."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, keys: Tensor, bias: Tensor, masked: tuple[Tensor, Tensor] | None,
        targets: SparseRows | None,
    ) -> Tensor:  # fmt: skip
        dtype = training_dtype(queries.device)
        queries, keys = queries.to(dtype), keys.to(dtype)
        logits = product(queries, keys.T).add_(bias)
        if masked is not None:
            logits[masked] = _MASKED
        result = logits.amax(1)
        if targets is not None:
            cells, shares = (targets.rows, targets.columns), 1 / targets.lengths[targets.rows]
            result -= targets.row_sums(logits[cells] * shares)
        slopes = torch.softmax(logits, 1, out=logits)
        result -= slopes.amax(1).log()
        if targets is not None:
            slopes[cells] -= shares
        ctx.save_for_backward(queries, keys, slopes.to(dtype))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        queries, keys, slopes = ctx.saved_tensors
        by_row = gradient[:, None].to(queries.dtype)
        to_bias = product(by_row.T, slopes)[0] if ctx.needs_input_grad[2] else None
        return product(slopes, keys) * gradient[:, None], product(slopes.T, queries * by_row), to_bias, None, None
