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

LEAST_CANDIDATES, _CANDIDATES_PER_PLACE = 30_000, 10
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
        self.population = Population(log.histories, log.user_indices, log.are_goals(), arrays)
        self.weights, self.scorer, self.index = stored.on_host("weights", N_FEATURES + 1), scorer, index
        self.has_repeats, self.eagerness = self.population.has_repeats, self.population.eagerness(self.weights)

    def audience(
        self, item: int, stand_ins: np.ndarray, k: int, include_seen: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likeliest users, their chances, and whether each has seen it. A new item has `stand_ins`."""
        events = self.population.events_on(item)
        own_counts = events.decayed_counts(len(self.eagerness))
        is_candidate = self._candidates(item, own_counts, k, include_seen)
        fans = np.concatenate([events.users, *(self.population.events_on(other).users for other in stand_ins)])
        features = self.population.features(item, events, fans, is_candidate)
        (places,), (best,) = top_k(chances(features, self.weights)[None], k)
        found = np.flatnonzero(is_candidate)[places[places != NO_ITEM]]
        return found, best[: len(found)], own_counts[found] > 0

    def _candidates(self, item: int, own_counts: np.ndarray, k: int, include_seen: bool) -> np.ndarray:
        """Marks some of the users who have not seen it, and as many of those who have."""
        count, has_seen = max(LEAST_CANDIDATES, _CANDIDATES_PER_PLACE * k), own_counts > 0
        is_candidate = ~has_seen
        if self.index is not None and count < len(has_seen):
            merits, vectors = self.eagerness.copy(), self.scorer.model.item_vectors()
            if vectors is not None and self.scorer.is_known[item]:
                vector = with_length(to_numpy(vectors[item : item + 1]))
                merits += self.index.cosines(vector * np.float32(_TASTE_WEIGHT / self.index.temperature))[0]
            merits[has_seen] = -np.inf
            is_candidate &= _are_among_largest(merits, count)
        if include_seen:
            seen_by = np.flatnonzero(has_seen)
            is_candidate[seen_by] = _are_among_largest(np.log(own_counts[seen_by]) + self.eagerness[seen_by], count)
        return is_candidate


def _are_among_largest(values: np.ndarray, count: int) -> np.ndarray:
    return values >= (np.partition(values, -count)[-count] if count < len(values) else -np.inf)
