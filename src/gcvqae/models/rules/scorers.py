from gcvqae.kernels.arrays import Array, Arrays, namespace
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.rules.options import Popular
from gcvqae.scoring.scorer import Scorer
from gcvqae.scoring.sharing import Sharing


class PopularScorer(Scorer[Popular]):
    is_personal = False

    def score(self, likes: SparseRows) -> Array:
        return namespace(self.item_counts).tile(self.item_counts, (len(likes), 1))

    def shareable(self, sharing: Sharing) -> Arrays:
        return {}
