import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.log import Log
from gcvqae.errors import GcvqaeError
from gcvqae.kernels.arrays import Arrays
from gcvqae.models.content.features import item_features
from gcvqae.models.content.options import Content
from gcvqae.models.trainer import Trainer
from gcvqae.scoring.weights import sparse_arrays

_PRIOR_WEIGHT = 1.5


class ContentTrainer(Trainer[Content]):
    lists_new_items = True

    def solve(self, log: Log) -> Arrays:
        if log.titles is None and not log.catalogue.attributes:
            raise GcvqaeError("The model content needs the items' titles or attributes. Give a catalogue with --items.")
        features = item_features(log.catalogue)
        return attribute_arrays(features) | {"feature_weights": feature_weights(features, self.options.damping)}


def attribute_arrays(features: csr_array) -> Arrays:
    return sparse_arrays("attributes", features) | {"attributes.width": np.array(features.shape[1])}


def feature_weights(features: csr_array, damping: float) -> np.ndarray:
    """Sharing a feature that many items have says little."""
    return ((features.power(2).sum(axis=0) + _PRIOR_WEIGHT) ** -damping).astype(np.float32)
