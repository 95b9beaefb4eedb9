"""A history becomes a profile, with a weight for each feature. An item's score is that of its features."""

from gcvqae.errors import GcvqaeError
from gcvqae.kernels.arrays import Array, Arrays, namespace, to_numpy
from gcvqae.kernels.products import dense_product
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.content.options import Content
from gcvqae.models.linear.scorers import tie_breaks
from gcvqae.scoring.scorer import Scorer
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights


def profile_scores(likes: SparseRows, profiles: SparseRows, features: SparseRows) -> Array:
    """Rows x the items of `features`. `profiles` has what each item of a history adds."""
    of_rows = dense_product(likes, profiles)
    scores = namespace(of_rows).empty((len(likes), len(features)), dtype=of_rows.dtype, device=of_rows.device)
    scores[:] = features.times(of_rows.T).T
    return scores


class ContentScorer(Scorer[Content]):
    """Popularity orders the items that are equally like a history."""

    def __init__(self, options: Content, weights: Weights) -> None:
        super().__init__(options, weights)
        width = weights.count("attributes.width")
        self.features = weights.sparse("attributes", self.n_items, width)
        self.profiles = self.features.scaled(weights.array("feature_weights", width))
        self.tie_break = tie_breaks(self.item_counts)
        self.is_described = to_numpy(self.features.lengths) > 0

    def score(self, likes: SparseRows) -> Array:
        return profile_scores(likes, self.profiles, self.features) + self.tie_break

    def shareable(self, sharing: Sharing) -> Arrays:
        raise GcvqaeError("This model is made of the items' attributes, which a file without histories leaves out.")
