"""A small network that scores candidates from their features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gcvqae.kernels.arrays import Array, compiled_for, logistic, namespace, to_device, to_numpy
from gcvqae.scoring.weights import Arrays, Weights

_CACHED_ROWS = 16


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
        if len(values) > _CACHED_ROWS and compiled_for(values):
            starts = range(0, len(values), _CACHED_ROWS)
            return namespace(values).concat([self.scores(values[start : start + _CACHED_ROWS]) for start in starts])
        units = self.hidden[None] @ values
        units += self.hidden_bias[:, None]
        return (self.output[None, None] @ logistic(units) + self.direct[None, None] @ values)[:, 0]


def standing_in(arrays: Arrays, missing: str, stand_in: str) -> Arrays:
    """A ranker's arrays without one feature. Another that is much like it gets its weights too."""
    arrays = dict(arrays)
    for layer in ("hidden", "direct"):
        if f"{layer}.{missing}" in arrays:
            arrays[f"{layer}.{stand_in}"] = np.array(arrays[f"{layer}.{stand_in}"] + arrays.pop(f"{layer}.{missing}"))
    return arrays
