"""How kernels are compiled, and the smallest ones, which others call."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from gcvqae.kernels.cache import KernelCache

_SETTINGS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},  # so that sums use vector instructions; inf and NaN keep their meaning
    # Or a caller would use a callee's own build when just compiled, and another when cached. Their sums differ.
    "forceinline": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Any = numba.njit(**_SETTINGS)(function)
    with suppress(RuntimeError):  # no writable cache folder
        compiled._cache = KernelCache(function)
    return compiled


def _prefetch(typing_context: Any, array: Any, place: Any) -> Any:
    """In a kernel, start fetching the element at `place` in a C-ordered array's flat order. It cannot fault."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))])

    return numba.void(array, numba.int64), generate


prefetch: Any = numba.extending.intrinsic(_prefetch)


@kernel
def prefetch_row(table: Any, row: int) -> None:
    for k in range(0, table.shape[1], 16):  # floats in a cache line
        prefetch(table, row * table.shape[1] + k)


@kernel
def dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(left)):
        total += left[k] * right[k]
    return total
