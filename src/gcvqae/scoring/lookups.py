"""What some queries need besides a scorer. Each part is built when it is first wanted."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.io.saved_model import unusable_refused
from gcvqae.kernels.arrays import NO_ITEM, Arrays
from gcvqae.scoring import similarity
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.index import uses_shortlists
from gcvqae.scoring.requests import IdResolver
from gcvqae.scoring.search import ItemSearch
from gcvqae.scoring.top_lists import Queries, top_lists
from gcvqae.scoring.user_index import UserIndex, user_index_arrays
from gcvqae.scoring.weights import Weights

if TYPE_CHECKING:
    from gcvqae.scoring.audience.finder import AudienceFinder
    from gcvqae.scoring.together import Together

MANY_USERS = 100_000  # from here on, their indexes take seconds to build, and are saved
USER_PARTS = "user_index.", "audience_index."  # of the weights
_STAND_INS = 5


class Lookups:
    def __init__(self, scorer: WithFallback, resolver: IdResolver) -> None:
        self.scorer, self.resolver = scorer, resolver
        self.search = ItemSearch(resolver.catalogue, scorer.item_counts)

    def build_saved(self, of_users: bool) -> None:
        """Those that join the weights."""
        if uses_shortlists(self.scorer.model):
            self.item_similarity  # noqa: B018 (built on first use)
        if of_users and self.resolver.n_users >= MANY_USERS:
            self.audience  # noqa: B018

    @cached_property
    def item_similarity(self) -> WithFallback:
        return similarity.item_similarity(self.scorer)

    def stand_ins(self, item: int) -> np.ndarray:
        """For an item that is new, the items most like it."""
        counts = self.scorer.item_counts
        if counts[item] or not self.scorer.is_known[item]:
            return np.empty(0, np.int64)
        alone = Histories.of_items([np.array([item])], len(counts))
        (found,) = top_lists(self.item_similarity, Queries(alone, counts > 0), _STAND_INS).items
        return found[found != NO_ITEM]

    @cached_property
    def together(self) -> Together:
        from gcvqae.scoring.together import Together

        return Together(self.resolver.stored)

    @cached_property
    def user_index(self) -> UserIndex | None:
        """None for a model that does not quantise its users."""
        model, everyone = self.scorer.model, self.resolver.stored.histories
        quantisation = model.quantisation
        if quantisation is None:
            return None
        stored = self._of_users("user_index", lambda: user_index_arrays(self.scorer, quantisation, everyone))
        with unusable_refused("The file"):
            return UserIndex(stored, quantisation, len(everyone), model.options.width)

    @cached_property
    def audience(self) -> AudienceFinder:
        from gcvqae.scoring.audience.finder import LEAST_CANDIDATES, AudienceFinder
        from gcvqae.scoring.audience.regression import audience_arrays

        log = self.resolver.stored
        index = self.user_index if len(log.users) > LEAST_CANDIDATES else None
        stored = self._of_users("audience_index", lambda: audience_arrays(log))
        with unusable_refused("The file"):
            return AudienceFinder(stored, log, self.scorer, index)

    def _of_users(self, name: str, build: Callable[[], Arrays]) -> Weights:
        return (
            self.scorer.model.weights.derived(name, build) if self.resolver.n_users >= MANY_USERS else Weights(build())
        )
