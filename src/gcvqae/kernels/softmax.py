"""Softmaxes over many keys. One buffer holds the logits, then their gradient."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from gcvqae.kernels.arrays import sorted_order
from gcvqae.kernels.buffers import scratch
from gcvqae.kernels.tensor_rows import TensorRows, add_at
from gcvqae.kernels.torch_threads import pool_only, torch_map
from gcvqae.support.threads import spans, thread_count

_BLOCK_KEYS = 2048  # a block stays in cache from its matrix product to its sums
_LINE = 16  # floats in a cache line, on which each row of a block should start
Cells = tuple[Tensor, Tensor]


@cache
def training_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def multiply_into(result: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """result = left @ right, whatever precision the factors are in."""
    return torch.mm(left, right, out=result) if left.dtype == result.dtype else result.copy_(left @ right)


def log_partition(queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
    """logsumexp(queries @ keys' + bias) over each group's own keys. It overwrites `bias`, which gets no gradient."""
    return _GroupPartition.apply(queries, keys, bias)


class _GroupPartition(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
        dtype = training_dtype(queries.device)
        queries, keys = queries.to(dtype), keys.to(dtype)
        logits = bias.baddbmm_(queries, keys.mT) if dtype == bias.dtype else bias.add_(queries @ keys.mT)
        peak = logits.amax(2, keepdim=True)
        total = logits.sub_(peak).exp_().sum(2, keepdim=True)
        ctx.parts = queries, keys, logits.to(dtype), total
        return total.log().add_(peak)[..., 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, keys, powers, total = ctx.parts
        scale = gradient[..., None] / total  # applied to the small factors, which spares a pass over the large one
        to_queries = (powers @ keys) * scale
        to_keys = powers.mT @ (queries * scale).to(keys.dtype)
        return to_queries, to_keys.float(), None


def multinomial_loss(queries: Tensor, keys: Tensor, bias: Tensor, targets: TensorRows) -> Tensor:
    """Minus the sum of each row's targets' log-probabilities under softmax(queries @ keys' + bias)."""
    return _Softmax.apply(queries, keys, bias, (targets.rows, targets.columns), targets.lengths)


def _blocks(keys: Tensor, cells: Cells) -> list[tuple[int, int, Cells]]:
    """Spans of keys, each with its own cells."""
    if len(keys) <= _BLOCK_KEYS or not keys.is_cpu:
        return [(0, len(keys), cells)]
    threads = thread_count()
    n_lines = -(-len(keys) // _LINE)
    blocks_per_thread = -(-len(keys) // (_BLOCK_KEYS * threads))
    lines = spans(n_lines, threads * blocks_per_thread)
    blocks = [(first * _LINE, min(last * _LINE, len(keys))) for first, last in lines]
    rows, columns = cells
    order = sorted_order(columns)
    rows, columns = rows[order], columns[order]
    borders = torch.tensor([last for _, last in blocks[:-1]], dtype=columns.dtype)
    ends = torch.searchsorted(columns, borders).tolist()
    parts = zip(blocks, rows.tensor_split(ends), columns.tensor_split(ends), strict=True)
    return [(first, last, (its_rows, its_columns - first)) for (first, last), its_rows, its_columns in parts]


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, bias: Tensor, cells: Cells, n_targets: Tensor) -> Tensor:
        dtype = training_dtype(queries.device)
        n_rows = len(queries)
        queries, keys = queries.detach().to(dtype), keys.detach().to(dtype)
        bias = bias.detach()
        buffer = scratch((len(keys), n_rows), keys.device)
        blocks = _blocks(keys, cells)

        def exponentiate(block: tuple[int, int, Cells]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            first, last, own = block
            logits = multiply_into(buffer[first:last].view(n_rows, -1), queries, keys[first:last].T)
            logits += bias[first:last]
            liked = add_at(logits.new_zeros(n_rows), own[0], logits[own])
            peak = logits.amax(1, keepdim=True)
            powers = logits.sub_(peak).exp_()
            log_total = powers.sum(1, keepdim=True).log_().add_(peak)
            return powers, peak, log_total, liked

        with pool_only():
            powers, peaks, totals, liked = zip(*torch_map(exponentiate, blocks), strict=True)
        total = totals[0] if len(totals) == 1 else torch.cat(totals, 1).logsumexp(1, keepdim=True)
        ctx.parts = queries, keys, list(zip(blocks, powers, peaks, strict=True)), total.clone(), n_targets
        return n_targets * total[:, 0] - sum(liked)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, blocks, total, n_targets = ctx.parts
        del ctx.parts  # the buffer is about to be overwritten, so a second backward pass must fail
        scale = (gradient * n_targets)[:, None]
        to_keys = scratch(keys.shape, keys.device)

        def differentiate(block: tuple[tuple[int, int, Cells], Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            (first, last, own), powers, peak = block
            slopes = powers.mul_((peak - total).exp_().mul_(scale))
            slopes[own] -= gradient[own[0]]
            to_bias = slopes.sum(0)
            slopes = slopes.to(keys.dtype)
            multiply_into(to_keys[first:last], slopes.T, queries)
            return (slopes @ keys[first:last]).float(), to_bias

        with pool_only():
            to_queries, to_bias = zip(*torch_map(differentiate, blocks), strict=True)
        return sum(to_queries[1:], to_queries[0]), to_keys, torch.cat(to_bias), None, None
