from typing import Any, ClassVar, Literal

import numpy as np

from gcvqae.models.gcvqae.options import LatentOptions
from gcvqae.models.options import order_option
from gcvqae.support.settings import Search, option

_MOST_EVENTS_MET = 6_000_000  # over all passes, if there are several


class OrderOptions(LatentOptions):
    """The options of the network that sees order, which `hybrid` has too."""

    order: Literal["times", "rows", "none"] | None = order_option()
    baskets: bool | None = option(None, "Whether items that are given as a list are one basket, and not a sequence.")
    units: int = option(256, "Hidden units of the encoder that sees order.", ge=1, le=4096)
    dropout: float | None = option(None, "Dropout in that encoder.", Search(0, 0.5), ge=0, lt=1)
    passes: int | None = option(None, "Its epochs. The rate falls to zero over their second half.", ge=1, le=10_000)
    attributes: bool = option(True, "Whether titles and attributes of items may be used.")

    def suited_to_order(self, log: Any) -> dict[str, Any]:
        order = self.order or log.order
        n_events, n_items = len(log), int(np.count_nonzero(np.bincount(log.item_indices)))
        # An item with few events is soon learnt by heart.
        scarce = float(np.interp(np.log(n_events / n_items), np.log([15, 300]), [1, 0]))
        baskets = log.comes_in_baskets(order)
        # Small steps learn best, but each has a fixed cost, and must hold enough baskets.
        events_per_step = n_events / 48 if baskets else max(n_events / 256, min(n_events / 48, 512))
        passes = 250 / n_events**0.32 * (1 if baskets else 1.7 - 0.7 * scarce)
        return {
            "order": order,
            "baskets": baskets,
            "width": 128,
            "temperature": 0.11,
            "popularity": 0.4,
            "negatives": 512,
            "learning_rate": 0.08,
            "batch_size": int(2 ** np.clip(round(np.log2(events_per_step)), 7, 13 if baskets else 11)),
            "spectral_rounds": 3,
            "dropout": round(0.1 + 0.3 * scarce, 2),
            "passes": int(np.clip(round(min(passes, _MOST_EVENTS_MET / n_events)), 1, 8)),
        }


class GCVQAENext(OrderOptions):
    """GC-VQAE with an encoder that sees order. It predicts what comes next."""

    name: ClassVar[str] = "gcvqae-next"
    trainer = f"{__package__}.trainer.NextTrainer"
    scorer = f"{__package__}.scorer.NextScorer"

    def suited_to(self, log: Any) -> dict[str, Any]:
        return self.suited_to_order(log)
