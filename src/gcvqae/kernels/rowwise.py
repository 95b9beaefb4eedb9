"""Functions of each row of a block. A lone query is many small steps, so for NumPy each of these is one kernel."""

import math

import numpy as np

from gcvqae.kernels.arrays import Array, namespace
from gcvqae.kernels.jit import dot, kernel

_TINY_LENGTH = 1e-12
_CACHED_ROWS = 64
_ROOT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)


def row_norms(vectors: Array) -> Array:
    """Never quite zero, so that they can divide."""
    if not isinstance(vectors, np.ndarray):
        return vectors.norm(dim=1).clamp(min=_TINY_LENGTH)
    return _row_norms(np.ascontiguousarray(vectors))


def with_length(vectors: Array, length: float = 1.0) -> Array:
    """Each row scaled to that length. A row of zeros stays so."""
    if not isinstance(vectors, np.ndarray):
        return vectors * (length / row_norms(vectors))[:, None]
    result = np.empty(vectors.shape, np.float32)
    _with_length(np.ascontiguousarray(vectors), length, result)
    return result


def log_softmax(scores: Array) -> Array:
    if not isinstance(scores, np.ndarray):
        return scores.log_softmax(1)
    result = np.empty(scores.shape, np.float32)
    _log_softmax(np.ascontiguousarray(scores), result)
    return result


def signed_log(values: Array, scale: float) -> Array:
    """log(1 + scale |x|), with the sign of x."""
    if not isinstance(values, np.ndarray):
        return (1 + scale * values.abs()).log().copysign(values)
    result = np.empty(values.shape, np.float32)
    _signed_log(np.ascontiguousarray(values), scale, result)
    return result


def below_zero(values: Array) -> Array:
    """In the same order, all negative, and just one lower where they were negative already."""
    if not isinstance(values, np.ndarray):
        return values.clamp(max=0) - 1 / (1 + values.clamp(min=0))
    result = np.empty(values.shape, np.float32)
    _below_zero(np.ascontiguousarray(values), result)
    return result


def logistic_network(inputs: Array, hidden: Array, bias: Array, output: Array, direct: Array) -> Array:
    """direct . x + output . logistic(hidden x + bias), for each column x of each row's inputs x places matrix."""
    if isinstance(inputs, np.ndarray):
        return _logistic_network(inputs, hidden, bias, output, direct)
    if inputs.is_cpu and len(inputs) > _CACHED_ROWS:
        blocks = [logistic_network(block, hidden, bias, output, direct) for block in inputs.split(_CACHED_ROWS)]
        return namespace(inputs).concat(blocks)
    units = bias[:, None].baddbmm(hidden.expand(len(inputs), -1, -1), inputs).sigmoid_()
    return (output.expand(len(inputs), 1, -1) @ units + direct.expand(len(inputs), 1, -1) @ inputs)[:, 0]


@kernel
def _row_norms(vectors: np.ndarray) -> np.ndarray:
    norms = np.empty(len(vectors), np.float32)
    for row in range(len(vectors)):
        norms[row] = max(math.sqrt(dot(vectors[row], vectors[row])), _TINY_LENGTH)
    return norms


@kernel
def _with_length(vectors: np.ndarray, length: float, result: np.ndarray) -> None:
    norms = _row_norms(vectors)
    for row in range(len(vectors)):
        scale = np.float32(length / norms[row])
        for k in range(vectors.shape[1]):
            result[row, k] = vectors[row, k] * scale


@kernel
def _log_softmax(scores: np.ndarray, result: np.ndarray) -> None:
    for row in range(len(scores)):
        peak, total = np.float32(-np.inf), np.float32(0)
        for score in scores[row]:
            peak = max(peak, score)
        for score in scores[row]:
            total += math.exp(score - peak)
        log_total = peak + math.log(total)
        for place in range(scores.shape[1]):
            result[row, place] = scores[row, place] - log_total


@kernel
def _log(x: np.float32) -> np.float32:
    """For x >= 1, to float32's precision. The C library's does not vectorise."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32((bits - _ROOT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)  # within a factor of root two of one
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    square = ratio * ratio  # the series is that of 2 artanh
    series = np.float32(2 / 5) + square * (np.float32(2 / 7) + square * np.float32(2 / 9))
    series = np.float32(2) + square * (np.float32(2 / 3) + square * series)
    return np.float32(exponent) * np.float32(math.log(2)) + ratio * series


@kernel
def _signed_log(values: np.ndarray, scale: float, result: np.ndarray) -> None:
    cells, logs = values.ravel(), result.ravel()
    for place in range(len(cells)):
        size = _log(np.float32(1) + np.float32(scale) * abs(cells[place]))
        logs[place] = math.copysign(size, cells[place])


@kernel
def _below_zero(values: np.ndarray, result: np.ndarray) -> None:
    cells, lowered, zero, one = values.ravel(), result.ravel(), np.float32(0), np.float32(1)
    for place in range(len(cells)):
        lowered[place] = min(cells[place], zero) - one / (one + max(cells[place], zero))


@kernel
def _logistic(x: np.float32) -> np.float32:
    """1 / (1 + exp(-x)) to within 1e-6. It takes exp(-x) as the 16th power of a ratio, so that it vectorises."""
    y = min(max(x, np.float32(-16)), np.float32(16)) * np.float32(1 / 16)
    square = y * y  # the ratio is Pade's of order 3 for exp(-y)
    even, odd = np.float32(1) + square * np.float32(1 / 10), y * (np.float32(1 / 2) + square * np.float32(1 / 120))
    ratio = (even - odd) / (even + odd)
    for _ in range(4):
        ratio *= ratio
    return np.float32(1) / (np.float32(1) + ratio)


@kernel
def _add_weighted_rows(block: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """sums += weights @ block. Five rows at a time spare most of the stores."""
    n_whole = len(block) - len(block) % 5
    for k in range(0, n_whole, 5):
        a, b, c, d, e = weights[k], weights[k + 1], weights[k + 2], weights[k + 3], weights[k + 4]
        for at in range(len(sums)):
            first_three = a * block[k, at] + b * block[k + 1, at] + c * block[k + 2, at]
            sums[at] += first_three + d * block[k + 3, at] + e * block[k + 4, at]
    for k in range(n_whole, len(block)):
        weight = weights[k]
        for at in range(len(sums)):
            sums[at] += weight * block[k, at]


@kernel
def _logistic_network(
    inputs: np.ndarray, hidden: np.ndarray, bias: np.ndarray, output: np.ndarray, direct: np.ndarray
) -> np.ndarray:
    n_rows, _, n_places = inputs.shape
    result, sums = np.zeros((n_rows, n_places), np.float32), np.empty(n_places, np.float32)
    for row in range(n_rows):
        block, scores = inputs[row], result[row]
        _add_weighted_rows(block, direct, scores)
        for unit in range(len(output)):
            sums[:] = bias[unit]
            _add_weighted_rows(block, hidden[unit], sums)
            weight = output[unit]
            for place in range(n_places):
                scores[place] += weight * _logistic(sums[place])
    return result
