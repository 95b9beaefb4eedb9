"""The autoencoder's layers, which training calls too, and scoring by them."""

from collections.abc import Mapping

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import Array, Arrays, beside, namespace, to_numpy
from gcvqae.kernels.dense import all_dots
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.gcvqae.codebook import codes_of, quantised
from gcvqae.models.paper.options import Autoencoder, GCVQAEPaper
from gcvqae.scoring.scorer import Scorer
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights

_PROBES = 4096


def input_layer(pooled: Array, bias: Array) -> Array:
    """tanh(W x + b), given W x."""
    return namespace(pooled).tanh(pooled + bias)


def latent_mean(features: Array, layers: Mapping[str, Array]) -> Array:
    return features @ layers["mean.weight"].T + layers["mean.bias"]


def decoded(z: Array, layers: Mapping[str, Array]) -> Array:
    """The decoder's hidden layer."""
    return namespace(z).tanh(z @ layers["decoder.weight"].T + layers["decoder.bias"])


class AutoencoderScorer(Scorer[Autoencoder]):
    exports_to_onnx = True

    def __init__(self, options: Autoencoder, weights: Weights) -> None:
        super().__init__(options, weights)
        hidden, latent = options.hidden, options.latent
        self.input_table = weights.array("inference.table.weight", self.n_items, hidden)
        self.output_table = weights.array("output.weight", self.n_items, hidden)
        self.output_bias = weights.array("output_bias", self.n_items)
        shapes = {
            "inference.bias": [hidden],
            "mean.weight": [latent, hidden],
            "mean.bias": [latent],
            "decoder.weight": [hidden, latent],
            "decoder.bias": [hidden],
        }
        if isinstance(options, GCVQAEPaper):
            shapes["quantiser.codebook"] = [options.codes, options.group_size]
        self.layers = {name: weights.array(name, *shape) for name, shape in shapes.items()}
        self.codebook = self.layers.get("quantiser.codebook")

    def mean(self, likes: SparseRows) -> Array:
        features = input_layer(likes.unit_rows().times(self.input_table), self.layers["inference.bias"])
        return latent_mean(features, self.layers)

    def query(self, likes: SparseRows) -> Array:
        return decoded(quantised(self.mean(likes), self.codebook), self.layers)

    def score(self, likes: SparseRows) -> Array:
        return all_dots(self.query(likes), self.output_table, self.output_bias)

    def user_vectors(self, histories: Histories) -> Array:
        return self.mean(self.inputs(histories))

    def codes(self, histories: Histories) -> Array | None:
        return None if self.codebook is None else codes_of(self.user_vectors(histories), self.codebook)

    def item_vectors(self) -> Array:
        """Output weights as the decoder uses them. In its unused directions they are still their random start."""
        most_liked = np.argsort(-to_numpy(self.item_counts), kind="stable")[:_PROBES]
        queries = self.query(self.inputs(Histories.of_items(list(most_liked[:, None]), self.n_items)))
        spread, axes = np.linalg.eigh(np.atleast_2d(np.cov(to_numpy(queries).T, bias=True)))
        used_directions = (axes * np.sqrt(spread.clip(min=0))).astype(np.float32)
        return self.output_table @ beside(self.output_table, used_directions)

    def shareable(self, sharing: Sharing) -> Arrays:
        return {name: to_numpy(layer) for name, layer in self.layers.items()} | {
            "inference.table.weight": sharing.item_vectors(self.input_table),
            "output.weight": sharing.item_vectors(self.output_table),
            "output_bias": sharing.per_item(self.output_bias),
        }
