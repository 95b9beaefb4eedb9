"""What shares a basket with an item."""

import numpy as np

from gcvqae.data.events import NO_BASKET, filled_column
from gcvqae.data.log import Log
from gcvqae.data.matrix import binary_matrix
from gcvqae.data.order import ages, opens_basket
from gcvqae.errors import GcvqaeError
from gcvqae.kernels.products import dense_product, product_entries
from gcvqae.kernels.sparse import SparseRows, starts_of
from gcvqae.scoring.top_lists import Lists, Queries, best_of, row_blocks
from gcvqae.support.threads import parallel_map

_HALF_LIFE, _TREND_HALF_LIFE = 0.5, 0.04  # as shares of the log's events
_TREND_POWER = 0.5


class Together:
    """Counts of shared baskets. Later baskets count more, and so do items that sell better now than they did."""

    def __init__(self, log: Log) -> None:
        is_goal = log.are_goals()
        numbers = _basket_numbers(log)[is_goal]
        shape = int(numbers.max(initial=0)) + 1, len(log.items)
        self.baskets = SparseRows.of(binary_matrix(numbers, log.item_indices[is_goal], shape))
        if self.baskets.lengths.max() < 2:
            raise GcvqaeError(
                "No two items of this model's log share a basket. Train with --basket-column, or with "
                "--time-column none to take all of a user's items as one basket."
            )
        basket_ages = np.zeros(shape[0], np.float32)
        if log.order == "times":
            basket_ages[numbers] = ages(log.histories, "times")[is_goal]
        self.by_item = self.baskets.transposed()
        self.weighted = self.by_item.scaled(0.5 ** (basket_ages / _HALF_LIFE))
        self.totals = self.weighted.row_sums(self.weighted.values)
        recent = self.by_item.row_sums(self.by_item.scaled(0.5 ** (basket_ages / _TREND_HALF_LIFE)).values)
        self.trends = ((recent + 1) / (self.totals * (recent.sum() / self.totals.sum()) + 1)) ** _TREND_POWER

    def lists(self, queries: Queries, k: int) -> Lists:
        """Each query's history is one item."""

        def of_block(rows: np.ndarray) -> Lists:
            block = queries.take(rows)
            items = block.histories.item_indices
            shared = dense_product(self.weighted.take(items), self.baskets)
            scores = np.where(shared > 0, shared * self.trends / np.maximum(self.totals[items, None], 1e-9), -np.inf)
            return Lists(*best_of(scores, block, k), np.ones(len(rows), bool))

        return Lists.stacked(parallel_map(of_block, row_blocks(len(queries), self.baskets.width, None)))

    def supports(self, items: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """How many baskets hold both items[row] and the other. The rows are in order."""
        starts = starts_of(np.bincount(rows, minlength=len(items)))
        wanted = SparseRows.of_ones(starts, others.astype(np.int32), self.baskets.width)
        return product_entries(self.by_item.take(items), self.baskets, wanted).astype(np.int64)


def _basket_numbers(log: Log) -> np.ndarray:
    """For each event. A basket is an order, or else one user's events at one time, or with no times all of theirs."""
    numbers = opens_basket(log.histories, "none" if log.times is None else "times").cumsum() - 1
    orders = filled_column(log, "baskets")
    in_order = np.flatnonzero(orders != NO_BASKET)
    _, places = np.unique(log.user_indices[in_order].astype(np.int64) << 32 | orders[in_order], return_inverse=True)
    numbers[in_order] = numbers[-1] + 1 + places
    return numbers
