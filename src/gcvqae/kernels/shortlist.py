"""The few items of a large catalogue that are worth scoring exactly."""

import sys
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.dense import all_dots
from gcvqae.kernels.jit import compiled_for, kernel
from gcvqae.kernels.sparse import SparseRows, sorted_order
from gcvqae.kernels.top_k import NO_ITEM, top_k

if TYPE_CHECKING:
    from gcvqae.kernels.fast_scan import FastScan

LARGE_CATALOGUE = 20_000
_MOST_LONG = 1 / 32


class Shortlist(NamedTuple):
    """Rows x places. A row's items rise, and are not in its history unless there are too few others."""

    items: Tensor  # NO_ITEM marks an empty place
    scores: Tensor  # exact
    cut: tuple[Tensor, Tensor] | None = None  # rows x 1: the score that it took to be listed, and its standard error


def uses_shortlists(per_item: Tensor) -> bool:
    """A GPU scores every item faster. Outside Linux, Faiss and PyTorch each load an OpenMP, and the two collide."""
    return len(per_item) >= LARGE_CATALOGUE and compiled_for(per_item) and sys.platform == "linux"


def rising(items: Tensor) -> Tensor:
    """Each row sorted, so that ties go to the lower item. NumPy is many times faster at it."""
    return torch.from_numpy(np.sort(items.numpy().astype(np.int32)).astype(np.int64))


def are_in_rows(items: Tensor, rows: SparseRows) -> Tensor:
    """For rows x places item numbers, whether the row has each."""
    found = np.empty(items.shape, np.bool_)
    _are_in_rows(items.contiguous().numpy(), *rows.arrays[:2], rows.width, found)
    return torch.from_numpy(found)


class DotIndex:
    """Shortlists by queries @ table' + bias. It is built on first use."""

    def __init__(self, table: Tensor, bias: Tensor) -> None:
        self.table, self.bias = table, bias

    def __deepcopy__(self, memo: dict[int, object]) -> "DotIndex":
        return DotIndex(*deepcopy((self.table, self.bias), memo))

    def shortlist(self, queries: Tensor, histories: SparseRows, size: int) -> Shortlist:
        items, estimates = self.search(queries, histories, size)
        scores = self.scores(queries, items)
        spread = (scores - estimates).square_().mean(1, keepdim=True).sqrt_().clamp_(min=1e-12)
        return Shortlist(items, scores, (estimates.amin(1, keepdim=True), spread))

    def scores(self, queries: Tensor, items: Tensor) -> Tensor:
        cells = SparseRows.ones_at(items, len(self.table))
        return cells.dots(queries, self.table).view_as(items).add_(self.bias.take(items))

    def search(self, queries: Tensor, histories: SparseRows, size: int) -> tuple[Tensor, Tensor]:
        """Each row's `size` likeliest items, rising, and their estimates."""
        scan, long, long_vectors = self._parts
        # The room for seen items depends on the row alone, so that its answer does not depend on its batch.
        rooms = size + 4 ** np.ceil(np.log2(np.maximum(histories.lengths.numpy(), 64)) / 2).astype(int)
        items, estimates = torch.zeros(len(queries), size, dtype=torch.int64), torch.zeros(len(queries), size)
        for room in set(rooms.tolist()):
            rows = np.flatnonzero(rooms == room)
            found = scan.search(queries if len(rows) == len(queries) else queries[rows], room, leading=1 + size // 2)
            _take_unseen(*found, rows, *histories.arrays[:2], histories.width, items.numpy(), estimates.numpy())
        if len(long):
            items = torch.cat([items, long.expand(len(items), -1)], 1)
            estimates = torch.cat([estimates, all_dots(queries, long_vectors, self.bias[long])], 1)
            places = top_k(estimates.masked_fill_(are_in_rows(items, histories), -1e18), size)
            items, estimates = items.gather(1, places), estimates.gather(1, places)
        order = sorted_order(items)
        return items.gather(1, order), estimates.gather(1, order)

    @cached_property
    def _parts(self) -> tuple["FastScan", Tensor, Tensor]:
        """A few long vectors would coarsen the scale of all, and they top many lists. They are scored exactly."""
        from gcvqae.kernels.fast_scan import HEADROOM, FastScan

        lengths = (table := self.table.detach()).norm(dim=1)
        typical = float(lengths.square().mean().sqrt())
        longest = max(HEADROOM * typical, float(np.quantile(lengths.numpy(), 1 - _MOST_LONG)), 1e-12)
        long, rest = ((lengths > longest).nonzero()[:, 0], (lengths <= longest).nonzero()[:, 0])
        return FastScan(table, self.bias, rest, longest), long, table[long]


@kernel
def _take_unseen(
    found_estimates: np.ndarray, found: np.ndarray, rows: np.ndarray, starts: np.ndarray, columns: np.ndarray,
    width: int, items: np.ndarray, estimates: np.ndarray,
) -> None:  # fmt: skip
    seen = np.zeros(width, np.bool_)
    for source, row in enumerate(rows):
        for entry in range(starts[row], starts[row + 1]):
            seen[columns[entry]] = True
        count = 0
        for turn in range(2):  # seen items fill what places are left
            for place in range(found.shape[1]):
                if count == items.shape[1] or found[source, place] == NO_ITEM:
                    break
                if seen[found[source, place]] == turn:
                    items[row, count], estimates[row, count] = found[source, place], found_estimates[source, place]
                    count += 1
        for entry in range(starts[row], starts[row + 1]):
            seen[columns[entry]] = False


@kernel
def _are_in_rows(items: np.ndarray, starts: np.ndarray, columns: np.ndarray, width: int, found: np.ndarray) -> None:
    marked = np.zeros(width + 1, np.bool_)  # the spare place is for NO_ITEM
    for row in range(len(items)):
        for entry in range(starts[row], starts[row + 1]):
            marked[columns[entry]] = True
        for place in range(items.shape[1]):
            found[row, place] = marked[items[row, place]]
        for entry in range(starts[row], starts[row + 1]):
            marked[columns[entry]] = False
