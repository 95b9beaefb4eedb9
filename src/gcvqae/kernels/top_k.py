"""The k largest entries of each row, in a fixed order.

An entry's score and number are packed into one integer, which sorts as the two should. NumPy sorts those very fast.
"""

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM, Array, namespace
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.sparse import SparseRows

_LOWEST = np.finfo(np.float32).min
_EMPTY_KEY = np.iinfo(np.int64).max
_MINUS_INFINITY_BITS = np.float32(-np.inf).view(np.int32)
_RUN = 32


def top_k(scores: Array, k: int) -> tuple[Array, Array]:
    """Columns and their scores, best first; ties go to the lower column.

    -inf is never chosen: NO_ITEM and -inf pad a short row.
    """
    n_rows, width = scores.shape
    k = min(k, width)
    if not isinstance(scores, np.ndarray):
        return _top_k_of_tensor(scores, k)
    scores = np.ascontiguousarray(scores)
    n_groups = max(4 * k, 256)
    if width <= n_groups:
        floors, room = np.full(n_rows, _LOWEST), width
    else:  # the kth largest of some groups' maxima is a floor that few more than k entries reach
        maxima = scores[:, : width - width % n_groups].reshape(n_rows, -1, n_groups).max(1)
        maxima.partition(n_groups - k)
        floors, room = np.fmax(maxima[:, n_groups - k], _LOWEST), 2 * k + 8
    while True:
        keys = np.empty((n_rows, room), np.int64)
        needed = _collect(scores, floors, k, keys)
        if needed <= room:
            return _first_of(keys[:, : max(needed, k)], k)
        room = needed


def top_k_items(items: np.ndarray, scores: np.ndarray, excluded: SparseRows, k: int) -> tuple[np.ndarray, np.ndarray]:
    """`top_k` among rows x places items, less those that each row has in `excluded`. NumPy only."""
    keys = np.empty((len(items), max(k, items.shape[1])), np.int64)
    _collect_items(items, scores, excluded.starts, excluded.columns, excluded.width, keys)
    return _first_of(keys, k)


def top_entries(rows: SparseRows, k: int) -> np.ndarray:
    """The places of each row's `k` entries with the largest values. NO_ITEM pads, and -inf is never chosen."""
    entries = np.full((len(rows), min(k, int(rows.lengths.max()))), NO_ITEM)
    _top_entries(rows.starts, rows.values, entries)
    return entries


def are_in_rows(items: np.ndarray, rows: SparseRows) -> np.ndarray:
    """For rows x places item numbers, whether the row has each. NumPy only."""
    found = np.empty(items.shape, np.bool_)
    _are_in_rows(items, rows.starts, rows.columns, rows.width, found)
    return found


def unless_among(items: np.ndarray, taken: np.ndarray, width: int) -> np.ndarray:
    """Rows x places items, with NO_ITEM for those that the same row of `taken` has. NumPy only."""
    found = np.empty(items.shape, np.bool_)
    _are_in_rows(items, np.arange(len(taken) + 1) * taken.shape[1], taken.ravel(), width, found)
    return np.where(found, NO_ITEM, items)


def places_in_rows(items: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For rows x places items, where the same row of `among` has each, or NO_ITEM. NumPy only."""
    row_keys = np.arange(len(items))[:, None] << 32
    keys, wanted = (row_keys + among).ravel(), row_keys + items
    order = keys.argsort()
    found = order[keys.searchsorted(wanted, sorter=order).clip(max=len(keys) - 1)]
    return np.where((keys[found] == wanted) & (items != NO_ITEM), found % among.shape[1], NO_ITEM)


def _top_k_of_tensor(scores: Array, k: int) -> tuple[Array, Array]:
    xp = namespace(scores)
    bits = scores.contiguous().view(xp.int32)
    rising = xp.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    keys = (rising.long() << 32).sub_(xp.arange(scores.shape[1], device=scores.device))
    columns = keys.topk(k).indices
    best = scores.gather(1, columns)
    return columns.masked_fill(~(best >= float(_LOWEST)), NO_ITEM), best


def _first_of(keys: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    keys.sort()
    numbers, scores = np.empty((len(keys), k), np.int64), np.empty((len(keys), k), np.float32)
    _unpack(np.ascontiguousarray(keys), numbers, scores)
    return numbers, scores


@kernel
def _key(score: np.float32, number: int) -> np.int64:
    raw = np.int64(np.float32(score).view(np.int32))
    falling = raw & 0x7FFFFFFF if raw < 0 else -raw
    return falling << 32 | number


@kernel
def _unpack(keys: np.ndarray, numbers: np.ndarray, scores: np.ndarray) -> None:
    bits = scores.view(np.int32)
    for row in range(len(keys)):
        for place in range(numbers.shape[1]):
            key = keys[row, place]
            falling = key >> 32
            if key == _EMPTY_KEY:
                numbers[row, place], bits[row, place] = NO_ITEM, _MINUS_INFINITY_BITS
            else:
                numbers[row, place] = key & 0xFFFFFFFF
                bits[row, place] = falling | 0x80000000 if falling > 0 else -falling


@kernel
def _collect(values: np.ndarray, floors: np.ndarray, k: int, keys: np.ndarray) -> int:
    """Write a key for each entry above its row's floor, and for the first k that equal it. Returns the room needed."""
    needed = 0
    for row in range(len(values)):
        floor, count, ties = floors[row], 0, 0
        for start in range(0, values.shape[1], _RUN):
            run = values[row, start : start + _RUN]
            reached = False
            for offset in range(len(run)):
                reached |= run[offset] >= floor
            if not reached:
                continue
            for offset in range(len(run)):
                if run[offset] >= floor:
                    ties += run[offset] == floor
                    if run[offset] > floor or ties <= k:
                        if count < keys.shape[1]:
                            keys[row, count] = _key(run[offset], start + offset)
                        count += 1
        for place in range(count, keys.shape[1]):
            keys[row, place] = _EMPTY_KEY
        needed = max(needed, count)
    return needed


@kernel
def _top_entries(starts: np.ndarray, values: np.ndarray, entries: np.ndarray) -> None:
    for row in range(len(entries)):
        best_first = starts[row] + np.argsort(-values[starts[row] : starts[row + 1]], kind="mergesort")
        for place, entry in enumerate(best_first[: entries.shape[1]]):
            if values[entry] >= _LOWEST:
                entries[row, place] = entry


@kernel
def mark_row(marked: np.ndarray, starts: np.ndarray, columns: np.ndarray, row: int, value: bool) -> None:
    for entry in range(starts[row], starts[row + 1]):
        marked[columns[entry]] = value


@kernel
def _collect_items(
    items: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    width: int,
    keys: np.ndarray,
) -> None:
    is_excluded = np.zeros(width + 1, np.bool_)
    is_excluded[NO_ITEM] = True
    for row in range(len(items)):
        mark_row(is_excluded, starts, columns, row, True)
        for place in range(keys.shape[1]):
            keys[row, place] = _EMPTY_KEY
        for place in range(items.shape[1]):
            if values[row, place] >= _LOWEST and not is_excluded[items[row, place]]:
                keys[row, place] = _key(values[row, place], items[row, place])
        mark_row(is_excluded, starts, columns, row, False)


@kernel
def _are_in_rows(items: np.ndarray, starts: np.ndarray, columns: np.ndarray, width: int, found: np.ndarray) -> None:
    marked = np.zeros(width + 1, np.bool_)  # the spare place is for NO_ITEM
    for row in range(len(items)):
        mark_row(marked, starts, columns, row, True)
        for place in range(items.shape[1]):
            found[row, place] = marked[items[row, place]]
        mark_row(marked, starts, columns, row, False)
