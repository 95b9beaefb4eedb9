"""What a copy of `hybrid` for sharing keeps."""

from typing import Any

import numpy as np

from gcvqae.kernels.arrays import Arrays
from gcvqae.models.hybrid.blend import SET_BLEND, blend_arrays
from gcvqae.models.hybrid.features import FEATURES
from gcvqae.models.hybrid.ranker import Ranker
from gcvqae.scoring.sharing import Sharing, coarsened
from gcvqae.scoring.weights import Weights, under

_STEPS_PER_UNIT = 4  # of an item's facts, which are logarithms
_KEPT_AS_THEY_ARE = "kinds", "horizon", "places.own"
# For each feature of a source that is left out, another that is much like it.
_STAND_INS = {
    "dense": "smooth",
    "after_recent": "smooth_recent",
    "after_last": "smooth_last",
    "after_behind_best": "smooth_behind_best",
    "beside_last": "smooth_last",
    "beside_recent": "smooth_recent",
}


def shareable_arrays(
    weights: Weights, parts: dict[str, Any], blend: dict[str, float], ranker: Ranker | None, sharing: Sharing
) -> Arrays:
    counts = {"item_counts": sharing.per_item(weights.on_host("item_counts", None))}
    kept = {name: weight for name, weight in blend.items() if name in ("network", "smooth", "sharp", "trend")}
    arrays = blend_arrays(kept or {name: SET_BLEND[name] for name in ("network", "smooth")})
    for name, part in parts.items():
        if name != "dense":
            arrays |= under(name, part.shareable(sharing) | counts)
    if "dense" in parts:
        sharing.left_out.append("the dense regression, whose matrix inverts")
        sharing.changed_options["dense"] = False
    if "after.starts" in weights:
        sharing.left_out.append("which item followed which, since one user can account for that")
    if ranker:
        for name, stand_in in _STAND_INS.items():
            ranker = ranker.standing_in(name, stand_in)
        ranker = ranker.without([name for name in ranker.features if FEATURES[name].group == "attributes"])
        arrays |= under("ranker", ranker.arrays())

    arrays |= {name: weights.arrays[name] for name in _KEPT_AS_THEY_ARE if name in weights}
    for name in weights.part("facts").names():
        fact = sharing.per_item(weights.on_host(f"facts.{name}", None))
        arrays[f"facts.{name}"] = np.round(fact * _STEPS_PER_UNIT) / _STEPS_PER_UNIT
    if "popularity" in weights:
        arrays["popularity"] = sharing.rounded(sharing.per_item(weights.on_host("popularity", None)))
    if "end" in weights:
        horizon = float(weights.arrays["horizon"])
        arrays |= {name: np.array(coarsened(weights.arrays[name], horizon)) for name in ("end", "horizon")}
    if "trends" in weights:
        arrays["trends"] = sharing.per_item(weights.on_host("trends", None))
    return arrays
