"""A small network that scores candidates from their features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gcvqae.kernels.arrays import Array, Arrays, to_device, to_numpy
from gcvqae.kernels.rowwise import logistic_network
from gcvqae.scoring.weights import Weights


class Ranker(NamedTuple):
    """score = direct . f + output . logistic(hidden f + hidden_bias), for features f."""

    features: Sequence[str]
    hidden: Array  # units x features
    hidden_bias: Array
    output: Array
    direct: Array

    @classmethod
    def of(cls, stored: Weights) -> "Ranker":
        features = stored.part("direct").names()
        n_units = len(stored.on_host("output", None))
        hidden = np.stack([stored.on_host(f"hidden.{name}", n_units) for name in features], 1)
        direct = np.stack([stored.on_host(f"direct.{name}") for name in features])
        hidden_bias, output = stored.array("hidden_bias", n_units), stored.array("output", n_units)
        return cls(features, to_device(hidden, stored.device), hidden_bias, output, to_device(direct, stored.device))

    def arrays(self) -> Arrays:
        """Each feature's weights stand under its name."""
        arrays = {"hidden_bias": to_numpy(self.hidden_bias), "output": to_numpy(self.output)}
        for place, name in enumerate(self.features):
            arrays[f"hidden.{name}"] = to_numpy(self.hidden)[:, place].copy()
            arrays[f"direct.{name}"] = np.array(to_numpy(self.direct)[place])
        return arrays

    def scores(self, values: Array) -> Array:
        """Rows x places, from rows x features x places."""
        return logistic_network(values, self.hidden, self.hidden_bias, self.output, self.direct)


def standing_in(arrays: Arrays, missing: str, stand_in: str) -> Arrays:
    """A ranker's arrays without one feature. Another that is much like it gets its weights too."""
    arrays = dict(arrays)
    for layer in ("hidden", "direct"):
        if f"{layer}.{missing}" in arrays:
            arrays[f"{layer}.{stand_in}"] = np.array(arrays[f"{layer}.{stand_in}"] + arrays.pop(f"{layer}.{missing}"))
    return arrays
