"""Candidates from the users' codes and the item's own users, ranked by the regression."""

import numpy as np

from gcvqae.data.log import Log
from gcvqae.kernels.arrays import NO_ITEM, to_numpy
from gcvqae.kernels.rowwise import with_length
from gcvqae.kernels.top_k import top_k
from gcvqae.scoring.audience.features import N_FEATURES, N_USER_FEATURES, Population
from gcvqae.scoring.audience.regression import chances
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.user_index import UserIndex
from gcvqae.scoring.weights import Weights

LEAST_CANDIDATES, _CANDIDATES_PER_PLACE = 50_000, 10
_TASTE_WEIGHT = 2.0  # of a user's logit for the item, beside their eagerness


class AudienceFinder:
    def __init__(self, stored: Weights, log: Log, scorer: WithFallback, index: UserIndex | None) -> None:
        reach = stored.on_host("reach", None)
        arrays = {
            "ages": stored.on_host("ages", len(log), dtype=np.uint8),
            "users": stored.on_host("users", len(log.users), N_USER_FEATURES),
            "reach": np.pad(reach, (0, len(log.items) - len(reach))),  # the catalogue may have grown
            "totals": stored.on_host("totals", 2),
        }
        self.population = Population(log.histories, log.are_goals(), arrays)
        self.weights, self.scorer, self.index = stored.on_host("weights", N_FEATURES + 1), scorer, index
        self.has_repeats, self.eagerness = self.population.has_repeats, self.population.eagerness(self.weights)

    def audience(
        self, item: int, stand_ins: np.ndarray, k: int, include_seen: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likeliest users, their chances, and whether each has seen it. A new item has `stand_ins`."""
        population = self.population
        events = population.events_on(item)
        seen_by = np.unique(population.owners(events))
        users = self._candidates(item, seen_by, k, include_seen)
        of_fans = np.concatenate([events, *map(population.events_on, stand_ins)])
        (places,), (best,) = top_k(chances(population.features(item, events, users, of_fans), self.weights)[None], k)
        found = users[places[places != NO_ITEM]]
        return found, best[: len(found)], np.isin(found, seen_by)

    def _candidates(self, item: int, seen_by: np.ndarray, k: int, include_seen: bool) -> np.ndarray:
        count, n_users = max(LEAST_CANDIDATES, _CANDIDATES_PER_PLACE * k), len(self.eagerness)
        is_candidate = np.ones(n_users, bool)
        if self.index is not None and count < n_users:
            merits = self.eagerness.copy()
            vectors = self.scorer.model.item_vectors()
            if vectors is not None and self.scorer.is_known[item]:
                vector = with_length(to_numpy(vectors[item : item + 1]))
                merits += self.index.cosines(vector * np.float32(_TASTE_WEIGHT / self.index.temperature))[0]
            merits[seen_by] = -np.inf
            is_candidate = merits >= np.partition(merits, -count)[-count]
        is_candidate[seen_by] = include_seen
        return np.flatnonzero(is_candidate)
