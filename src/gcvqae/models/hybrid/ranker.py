"""A small network that scores candidates from their features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gcvqae.kernels.arrays import Array, Arrays, beside, namespace, to_device, to_numpy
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
    def of(cls, stored: Weights) -> Ranker:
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

    def without(self, names: Sequence[str]) -> Ranker:
        """As if those features were always zero."""
        kept = [place for place, name in enumerate(self.features) if name not in names]
        features = [self.features[place] for place in kept]
        hidden = namespace(self.hidden).take(self.hidden, beside(self.hidden, np.array(kept)), axis=1)
        return self._replace(features=features, hidden=hidden, direct=self.direct[kept])

    def standing_in(self, missing: str, stand_in: str) -> Ranker:
        """Without one feature. Another that is much like it gets its weights too."""
        if missing not in self.features or stand_in not in self.features:
            return self.without([missing])
        hidden, direct = to_numpy(self.hidden).copy(), to_numpy(self.direct).copy()
        for weights in (hidden.T, direct):
            weights[self.features.index(stand_in)] += weights[self.features.index(missing)]
        return self._replace(hidden=hidden, direct=direct).without([missing])
