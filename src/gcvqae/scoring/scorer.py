"""What a model is at query time: arrays, and a formula from histories to scores."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.errors import GcvqaeError
from gcvqae.kernels.arrays import Array, Arrays, beside, pick_in_rows, to_numpy
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights, rows_on
from gcvqae.support.blas import map_products


class Shortlist(NamedTuple):
    """Rows x places. If it has a `floor`, an item that was left out scores at most that, give or take `error`."""

    items: np.ndarray  # NO_ITEM marks an empty place
    scores: np.ndarray  # exact
    floor: np.ndarray | None = None
    error: np.ndarray | None = None


class Quantisation(NamedTuple):
    """An item's logit for a user is its vector's cosine with the user's coded one, over the temperature."""

    codebook: np.ndarray
    temperature: float


class Scorer[OptionsType]:
    """It sees item indices, never ids. On a GPU its arrays are tensors, and the same formulas run on them.

    `item_counts` has how many users liked each item that the model learnt.
    """

    is_personal = True  # whether scores depend on the history
    has_shortlists = False
    ranks_seen = False  # whether a shortlist can hold seen items, if asked to
    exports_to_onnx = False
    is_described: np.ndarray | None = None  # marks the items that have no events, but attributes to score them by
    quantisation: Quantisation | None = None
    item_clusters: np.ndarray | None = None  # on a large catalogue, a number that like items share
    end: float | None = None  # the time of the last event that it learnt from, if it knows of times
    popularity: Array | None = None  # for a user of whom nothing is known, if not the share of users who like each item

    def __init__(self, options: OptionsType, weights: Weights) -> None:
        self.options, self.weights, self.device = options, weights, weights.device
        self.item_counts = weights.array("item_counts", None)
        self.n_items = len(self.item_counts)
        if not self.n_items or self.item_counts.min() < 0:
            raise ValueError("its item counts are no counts")

    def inputs(self, histories: Histories) -> Any:
        """What the methods below take. By default that is each row's liked items, as sparse rows."""
        return rows_on(self.device, histories.liked)

    def score(self, inputs: Any) -> Array:
        """A fresh rows x items block, which the caller may overwrite."""
        raise NotImplementedError

    def scores_at(self, inputs: Any, items: np.ndarray) -> np.ndarray:
        """The same scores for each row's own distinct items, which NO_ITEM pads."""
        scores = self.score(inputs)
        return to_numpy(pick_in_rows(scores, beside(scores, items)))

    def shortlist_sizes(self, wanted: list[int], k: int) -> list[int]:
        """Which of these rising sizes are worth trying, for lists of `k`."""
        return wanted if self.has_shortlists else []

    def shortlist(self, inputs: Any, size: int) -> Shortlist:
        """About `size` items for each row that hold its best unseen ones."""
        raise NotImplementedError

    def shortlist_for(self, inputs: Any, size: int, include_seen: bool, allowed: np.ndarray | None) -> Shortlist:
        """The same, for a model that can do better by knowing the request. Only one that `ranks_seen` is asked to."""
        return self.shortlist(inputs, size)

    def trend_contributions(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        """For one history: how much of each item's score it owes to selling fast."""
        return np.zeros(len(items), np.float32)

    def item_vectors(self) -> Array | None:
        """Rows whose cosine measures how alike two items are, if the model has such."""
        return None

    def user_vectors(self, histories: Histories) -> Array | None:
        """The same for users."""
        return None

    def codes(self, histories: Histories) -> Array | None:
        """Each history's discrete codes, if the model quantises."""
        return None

    def shareable(self, sharing: Sharing) -> Arrays:
        """The arrays of a copy for sharing, besides `item_counts`. Nothing that it does not name is copied."""
        raise GcvqaeError(
            "This model's own weights can give away who liked what, so it cannot be saved without histories. "
            "Train hybrid, gcvqae or sparse-ease to share."
        )

    def map_blocks[Task, Result](self, function: Callable[[Task], Result], blocks: Sequence[Task]) -> list[Result]:
        """Work through blocks of rows: side by side on a CPU, and in turn on a GPU."""
        return map_products(function, blocks) if self.device is None else list(map(function, blocks))
