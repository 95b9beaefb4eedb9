"""Large dense buffers and matrix products."""

import math
import weakref
from collections import deque
from contextlib import suppress
from functools import cache

import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.jit import compiled_for, kernel
from gcvqae.kernels.threads import parallel_spans, thread_count

_RECYCLED_SIZES = 2**18, 2**25 + 2**21
_spare: deque[np.ndarray] = deque(maxlen=6)
_FEW_QUERIES = 4  # BLAS repacks the table first, which only pays for more rows than this


def _aligned(size: int) -> np.ndarray:
    """Starts on a cache line. Off one, a matrix product takes a third longer."""
    buffer = np.empty(size + 16, np.float32)
    start = -buffer.__array_interface__["data"][0] % 64 // 4
    return buffer[start : start + size]


def large_empty(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Uninitialised float32. NumPy asks for huge pages, which makes first touch and random access much cheaper."""
    if device.type == "cpu":
        return torch.from_numpy(_aligned(math.prod(shape)).reshape(shape))
    return torch.empty(shape, device=device, dtype=torch.float32)


def scratch(shape: tuple[int, int], device: torch.device) -> Tensor:
    """`large_empty` for short-lived results. It reuses memory, since fresh pages cost a third of a matrix product."""
    size = shape[0] * shape[1]
    if device.type != "cpu" or not _RECYCLED_SIZES[0] <= size <= _RECYCLED_SIZES[1]:
        return large_empty(shape, device)
    buffer = _spare_buffer(size)
    part = buffer[:size].reshape(shape)
    weakref.finalize(part, _spare.append, buffer)  # the tensor keeps `part` alive
    return torch.from_numpy(part)


def _spare_buffer(size: int) -> np.ndarray:
    with suppress(IndexError):  # another thread took the last one
        for _ in range(len(_spare)):
            if size <= len(buffer := _spare.popleft()) <= 1.2 * size:
                return buffer
            _spare.append(buffer)
    return _aligned(int(1.05 * size))


def release_scratch() -> None:
    _spare.clear()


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


def pick(tensor: Tensor, rows: Tensor) -> Tensor:
    """tensor[rows], in the form whose gradient adds up in a fixed order on this device."""
    return tensor.index_select(0, rows) if compiled_for(tensor) else tensor[rows]


def add_at(result: Tensor, rows: Tensor, amounts: Tensor) -> Tensor:
    """result[rows] += amounts, with repeats, in a fixed order."""
    return result.index_add_(0, rows, amounts) if compiled_for(result) else result.index_put_((rows,), amounts, True)


def all_dots(queries: Tensor, table: Tensor, bias: Tensor | None = None) -> Tensor:
    """queries @ table' + bias, without gradients."""
    queries, table = queries.detach(), table.detach()
    if not compiled_for(table):
        return torch.nn.functional.linear(queries, table, bias)
    if len(queries) > _FEW_QUERIES:
        result = multiply_into(scratch((len(queries), len(table)), table.device), queries, table.T)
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
    for row in range(first, last - 3, 4):  # four rows at a time, so that no sum waits for another
        for query in range(len(queries)):
            a = b = c = d = np.float32(0)
            for k in range(table.shape[1]):
                a += queries[query, k] * table[row, k]
                b += queries[query, k] * table[row + 1, k]
                c += queries[query, k] * table[row + 2, k]
                d += queries[query, k] * table[row + 3, k]
            result[query, row], result[query, row + 1], result[query, row + 2], result[query, row + 3] = a, b, c, d
    for row in range(last - (last - first) % 4, last):
        for query in range(len(queries)):
            result[query, row] = dot(queries[query], table[row])
