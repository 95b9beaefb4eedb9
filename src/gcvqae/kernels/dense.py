"""Large dense buffers and matrix products."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.jit import compiled_for, kernel
from gcvqae.kernels.threads import parallel_spans, thread_count

_FEW_QUERIES = 4  # BLAS repacks the table first, which only pays for more rows than this


def large_empty(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Uninitialised float32. NumPy asks for huge pages, which makes first touch and random access much cheaper."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, np.float32))
    return torch.empty(shape, device=device, dtype=torch.float32)


@cache
def training_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right as float32, whatever precision the factors are in."""
    result = large_empty((left.shape[0], right.shape[1]), left.device)
    return torch.mm(left, right, out=result) if left.dtype == result.dtype else result.copy_(left @ right)


def all_dots(queries: Tensor, table: Tensor, bias: Tensor | None = None) -> Tensor:
    """queries @ table' + bias, without gradients."""
    queries, table = queries.detach(), table.detach()
    if not compiled_for(table):
        return torch.nn.functional.linear(queries, table, bias)
    if len(queries) > _FEW_QUERIES:
        result = product(queries, table.T)
    else:
        result = torch.empty(len(queries), len(table))
        arrays = queries.contiguous().numpy(), table.contiguous().numpy(), result.numpy()
        parallel_spans(
            lambda *span: _few_dots(*arrays, *span), len(table), min(table.numel() / 4, 1e6 * thread_count())
        )
    return result if bias is None else result.add_(bias.detach())


@kernel
def dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@kernel
def _few_dots(queries: np.ndarray, table: np.ndarray, result: np.ndarray, first: int, last: int) -> None:
    for row in range(first, last):
        for query in range(len(queries)):
            result[query, row] = dot(queries[query], table[row])
