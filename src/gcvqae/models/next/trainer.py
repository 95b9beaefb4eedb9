"""Training the network that sees order, and going on from earlier weights."""

import math

import numpy as np
import torch

from gcvqae.data.baskets import Baskets
from gcvqae.data.histories import Histories
from gcvqae.data.log import Log
from gcvqae.data.order import Order, ages, baskets_ago
from gcvqae.evaluation.future import WINDOW_SHARE
from gcvqae.evaluation.holdout import Holdout
from gcvqae.kernels.arrays import Arrays
from gcvqae.models.content.features import item_features
from gcvqae.models.gcvqae.trainer import LatentTrainer
from gcvqae.models.next.network import NextNetwork, Plan
from gcvqae.models.next.options import GCVQAENext
from gcvqae.support.settings import given
from gcvqae.training.loop import Schedule, train_epochs
from gcvqae.training.trace import Fit, Trace

_CONTEXT_EVENTS = 24
_LATER_RATE_SHARE = 0.5


class NextTrainer(LatentTrainer[GCVQAENext]):
    network = NextNetwork
    schedule = Schedule(max_epochs=1, patience=1, unvalidated_epochs=1)  # unused: the epochs are always planned

    def fit(self, log: Log, epochs: int | None = None, validation: Holdout | None = None) -> Fit:
        """The rate falls by a plan, so there is no stopping early."""
        features = item_features(log.catalogue) if self.options.attributes else None
        network = self.blank(log, features)
        network.initialise(log.liked, self.run)
        fitted = self._trained(network, log, log.histories, epochs or given(self.options.passes))
        if self.options.order != "times" or self.run.interrupted:
            return fitted
        # It ends on the latest events, as it will after every update, since those say most about what comes next.
        is_earlier = ages(log.histories, "times") >= WINDOW_SHARE
        earlier = fitted.arrays | {"history_lengths": log.histories.select(is_earlier).lengths}
        return Fit(self.refit(log, Fit(earlier, fitted.trace)), fitted.trace)

    def refit(self, log: Log, earlier: Fit, epochs: int | None = None) -> Arrays:
        """It learns only from the new events, beside the few before each, so that its cost follows theirs."""
        network = self.carried_over(log, earlier.arrays)
        lengths = torch.from_numpy(earlier.arrays["items.lengths"][: network.n_items]).to(self.run.device)
        network.items.weight.data[: len(lengths)] *= lengths[:, None].clamp(min=1)
        latest = _latest_events(log.histories, earlier.arrays["history_lengths"], given(self.options.order))
        passes = math.ceil(earlier.trace.best_epoch / 2)
        return self._trained(network, log, latest, passes, _LATER_RATE_SHARE).arrays

    def _trained(self, network: NextNetwork, log: Log, histories: Histories, epochs: int, rate_share: float = 1) -> Fit:
        baskets, trace = Baskets.of(histories, given(self.options.order)), Trace()
        if len(baskets.users):
            trace = train_epochs(
                network, Plan(baskets, epochs, rate_share), self.run, self.label, self.schedule, epochs
            )
        return Fit(network.arrays() | {"history_lengths": log.histories.lengths.astype(np.int32)}, trace)


def _latest_events(histories: Histories, earlier_lengths: np.ndarray, order: Order) -> Histories:
    """Those of each user who has more than before: the new ones and a few more, in whole baskets."""
    n_new = histories.lengths
    n_new[: len(earlier_lengths)] -= earlier_lengths
    ago, rows = baskets_ago(histories, order), histories.event_rows
    oldest_kept = np.maximum(histories.starts[1:] - n_new - _CONTEXT_EVENTS, histories.starts[:-1])
    return histories.select((n_new > 0)[rows] & (ago <= ago[oldest_kept[rows]]))
