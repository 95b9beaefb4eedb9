"""How kernels are compiled, and where they apply."""

from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor

# Reordering lets sums use vector instructions. Infinities and NaN keep their meaning.
_SETTINGS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **_SETTINGS)(function)
    except RuntimeError:  # no writable cache folder
        return numba.njit(**_SETTINGS)(function)


def compiled_for(tensor: Tensor) -> bool:
    """Whether a kernel serves this tensor. If not, as on a GPU or for ONNX, plain PyTorch does."""
    return tensor.is_cpu and not torch.compiler.is_exporting()
