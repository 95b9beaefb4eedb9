"""How much of an item's score is owed to its selling fast."""

import math

import numpy as np

from gcvqae.kernels.arrays import to_numpy
from gcvqae.models.hybrid.candidates import Candidates
from gcvqae.models.hybrid.fact_names import HALF_LIVES
from gcvqae.models.hybrid.features import BASE_FEATURE, feature_values
from gcvqae.models.hybrid.ranker import Ranker

_FAST = math.log(1.5)  # times its lifetime share


def trend_contributions(
    candidates: Candidates, ranker: Ranker | None, in_blend: float, items: np.ndarray
) -> np.ndarray:
    """For one history: what each item that sells fast would lose if it sold at its lifetime share."""
    trends = candidates.tables.facts["trend"]
    of_items = to_numpy(trends)[items]
    losses = in_blend * of_items
    if ranker is not None:
        values = feature_values(candidates, ranker.features)
        scores = ranker.scores(values)
        for place, name in enumerate(ranker.features):
            if name == BASE_FEATURE:
                values[:, place] -= in_blend * trends[candidates.items]
            elif name.removeprefix("item_") in HALF_LIVES or name == "shared_trend":
                values[:, place] = 0
        rows, places = np.nonzero(items[:, None] == to_numpy(candidates.items))
        losses[rows] = to_numpy(scores - ranker.scores(values))[0, places]
    return np.where(of_items >= _FAST, losses, 0)
