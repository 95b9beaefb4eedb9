"""Fitting all of `hybrid` that is not its recipe. The recipe is what validation chose, and it outlives the parts."""

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.baskets import Baskets
from gcvqae.data.log import Log
from gcvqae.data.order import ages, last_moment
from gcvqae.kernels.arrays import Arrays
from gcvqae.models.hybrid.blend import ORDER_BLEND
from gcvqae.models.hybrid.borrowing import borrowing_arrays
from gcvqae.models.hybrid.item_facts import facts_over_time, timeless_facts
from gcvqae.models.hybrid.options import Hybrid
from gcvqae.models.hybrid.predictability import predictability_facts
from gcvqae.models.hybrid.transitions import transition_arrays
from gcvqae.models.rules.trainers import recent_popularity
from gcvqae.models.trainer import Trainer, item_counts_of
from gcvqae.scoring.weights import Weights, under
from gcvqae.support.settings import given

_RECIPE = "blend.", "ranker.", "places.", "kinds", "horizon", "half_life", "new_in_validation"


def recipe_of(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if name.startswith(_RECIPE)}


def regression_arrays(trainers: dict[str, Trainer], learnt: Log) -> Arrays:
    arrays: Arrays = {}
    for name, trainer in trainers.items():
        if name != "network":
            arrays |= under(name, trainer.fit(learnt).arrays)
    return arrays


def counted_arrays(options: Hybrid, learnt: Log, seed: int) -> Arrays:
    if options.order == "none":
        return {}
    return transition_arrays(Baskets.of(learnt.histories, given(options.order)), given(options.neighbours), seed)


def item_arrays(
    options: Hybrid, log: Log, parts: Arrays, recipe: Arrays, features: csr_array | None, reads_past: bool
) -> Arrays:
    """To join or replace `parts`: what has an entry for each item. With `features`, new items have one too."""
    log = log.without_cold_items() if features is None else log
    arrays, order = item_counts_of(log), given(options.order)
    if reads_past:
        arrays |= under("facts", timeless_facts(log, Weights(recipe)))
    if order == "none":
        arrays |= under("facts", predictability_facts(log.without_cold_items(), Weights(parts), len(log.items)))
    else:
        event_ages = ages(log.histories, order)
        arrays |= under("facts", facts_over_time(log, order, event_ages))
        arrays["popularity"] = recent_popularity(log, event_ages, float(recipe["half_life"]))
    if order == "times":
        assert log.times is not None
        arrays["end"] = np.array(last_moment(log.times))
    if features is not None:
        arrays |= borrowing_arrays(parts | arrays, features, given(options.neighbours))
    if order != "none":  # so that the network's index finds what is high in the blend
        arrays["network.index_boosts"] = arrays["facts.trend"] * np.float32(
            ORDER_BLEND["trend"] / ORDER_BLEND["network"]
        )
    return arrays
