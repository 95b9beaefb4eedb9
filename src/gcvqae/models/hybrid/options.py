from typing import Any, ClassVar

from gcvqae.models.gcvqae.options import GCVQAE, NetworkOptions
from gcvqae.models.linear.options import EASE, SparseEASE
from gcvqae.models.options import Options
from gcvqae.support.settings import given, option

_MOST_DENSE_ITEMS = 5000


class Hybrid(NetworkOptions):
    """GC-VQAE and EASE under a learnt ranker. It needs no tuning."""

    name: ClassVar[str] = "hybrid"
    trainer = f"{__package__}.trainer.HybridTrainer"
    scorer = f"{__package__}.scorer.HybridScorer"

    candidates: int = option(300, "Items that the ranker reorders. A fixed blend orders the rest.", ge=1, le=5000)
    neighbours: int = option(200, "Weights kept for each item by the sparse regression.", ge=2, le=5000)
    dense: bool | None = option(None, "Whether dense EASE is a part too. By default, up to 5,000 items.")
    trend: float = option(2.0, "For a log with times: how much an item gains by being liked lately.", ge=0, le=10)
    recency: float = option(1.0, "For a log with times: how much more a user's recent likes count.", ge=0, le=5)

    def suited_to(self, matrix: Any) -> dict[str, Any]:
        n_users, n_items = matrix.shape
        return super().suited_to(matrix) | {"dense": n_items <= min(_MOST_DENSE_ITEMS, 2 * n_users)}

    def parts(self) -> dict[str, Options]:
        """The models that it is made of, by the names of their sources."""
        parts: dict[str, Options] = {
            "network": GCVQAE(**self.model_dump(include=set(GCVQAE.model_fields))),
            # Logs differ most in how much regularisation they want. Two regressions far apart let the ranker decide.
            "smooth": SparseEASE(neighbours=self.neighbours),
            "sharp": SparseEASE(neighbours=self.neighbours // 2, l2=3, dropout=0.3, user_damping=0.6, item_damping=0),
        }
        return parts | ({"dense": EASE()} if given(self.dense) else {})
