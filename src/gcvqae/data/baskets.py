"""A log's likes, basket by basket."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.histories import Histories
from gcvqae.data.matrix import binary_matrix
from gcvqae.data.order import Order, opens_basket


class Baskets(NamedTuple):
    """By user, and oldest first."""

    matrix: csr_array  # baskets x items
    users: np.ndarray

    @classmethod
    def of(cls, histories: Histories, order: Order) -> Baskets:
        liking = histories.liking()
        is_first = opens_basket(liking, order)
        users = liking.event_rows[is_first]
        return cls(binary_matrix(is_first.cumsum() - 1, liking.item_indices, (len(users), liking.n_items)), users)
