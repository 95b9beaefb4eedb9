from typing import Any, ClassVar

from gcvqae.models.gcvqae.options import GCVQAE, SetOptions
from gcvqae.models.linear.options import EASE, SparseEASE
from gcvqae.models.next.options import GCVQAENext, OrderOptions
from gcvqae.models.options import Options
from gcvqae.support.settings import given, option

_MOST_DENSE_ITEMS = 5000
_LARGE_CATALOGUE = 20_000
_LIKES_MET = 8_000_000  # over all passes, on a log with no order
_FULL_HISTORY = 25  # shorter ones take more passes
_FEWEST_PASSES, MOST_PASSES = 5, 60


class Hybrid(OrderOptions, SetOptions):
    """GC-VQAE and EASE under a ranker that learns from the log's own future. It needs no tuning."""

    name: ClassVar[str] = "hybrid"
    trainer = f"{__package__}.trainer.HybridTrainer"
    scorer = f"{__package__}.scorer.HybridScorer"

    passes: int | None = option(None, "The network's epochs. With no order, it may stop sooner.", ge=1, le=10_000)
    candidates: int = option(300, "Unseen items that the ranker reorders. A blend orders the rest.", ge=1, le=5000)
    neighbours: int | None = option(None, "Most weights for an item in the sparse regression.", ge=2, le=5000)
    sharp: bool | None = option(
        None,
        "Whether a less regularised regression is a part too. By default, under 20,000 items on a log with no order.",
    )
    dense: bool | None = option(
        None, "Whether dense EASE is a part too. By default, up to 5,000 items on a log with no order."
    )

    def suited_to(self, log: Any) -> dict[str, Any]:
        as_sets, in_order = self.suited_to_sets(log), self.suited_to_order(log)
        if in_order["order"] != "none":
            return as_sets | in_order | {"neighbours": 200, "sharp": False, "dense": False}
        n_users, n_items = log.shape
        # On a large catalogue, smaller parts lose under 1% and about halve the time of training and of a batch.
        is_large, is_small = n_items >= _LARGE_CATALOGUE, n_items <= min(_MOST_DENSE_ITEMS, 2 * n_users)
        regressions = {"neighbours": 128 if is_large else 200, "sharp": not is_large, "dense": is_small}
        # The regressions cover for what a network would learn late, so on a large log it takes few, long strides.
        halving = 2 if is_large else 1
        thinness = max(_FULL_HISTORY * n_users / log.liked.nnz, 1)
        usual_passes = round(thinness * _LIKES_MET / halving / log.liked.nnz)
        passes = self.passes or min(max(usual_passes, _FEWEST_PASSES), MOST_PASSES)
        rate = as_sets["learning_rate"] * min(max(2 * _FEWEST_PASSES / passes, 1), 2)
        network = {"passes": passes, "learning_rate": round(rate, 3), "width": as_sets["width"] // halving}
        return in_order | as_sets | network | regressions

    def unused(self) -> set[str]:
        used, other = (GCVQAE, GCVQAENext) if self.order == "none" else (GCVQAENext, GCVQAE)
        return set(other.model_fields) - set(used.model_fields) - {"passes"}

    def parts(self) -> dict[str, Options]:
        """The models that it is made of, by the names of their sources."""
        network = GCVQAE if self.order == "none" else GCVQAENext
        parts: dict[str, Options] = {
            "network": network(**self.model_dump(include=set(network.model_fields))),
            "smooth": SparseEASE(neighbours=given(self.neighbours)),
        }
        if given(self.sharp):
            # Logs differ most in how much regularisation they want. Two regressions far apart let the ranker decide.
            sharp = {"l2": 3, "dropout": 0.3, "user_damping": 0.6, "item_damping": 0}
            parts["sharp"] = SparseEASE(neighbours=given(self.neighbours) // 2, **sharp)
        return parts | ({"dense": EASE()} if given(self.dense) else {})
