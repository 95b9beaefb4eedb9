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
from gcvqae.training.run import Run
from gcvqae.training.trace import Fit, Trace

_CONTEXT_EVENTS, _CONTEXT_IN_ALL = (3, 24), 500_000  # before each user's new events; fewer where users are many
_LATER_RATE_SHARE = 0.5


class NextTrainer(LatentTrainer[GCVQAENext]):
    network = NextNetwork

    def __init__(self, options: GCVQAENext, run: Run) -> None:
        super().__init__(options, run)
        passes = given(options.passes)
        self.schedule = Schedule(max_epochs=passes, patience=passes, unvalidated_epochs=passes)

    def fit(self, log: Log, epochs: int | None = None, validation: Holdout | None = None) -> Fit:
        """The rate falls by a plan, so there is no stopping early."""
        features = item_features(log.catalogue) if self.options.attributes else None
        network = self.blank(log, features)
        network.initialise(log.liked, self.run)
        fitted = self._trained(network, log, log.histories, epochs or given(self.options.passes))
        if self.options.order != "times" or self.run.interrupted:
            return fitted
        return Fit(self._continued(log, fitted, self._lengths_before_the_latest(log)), fitted.trace)

    def refit(self, log: Log, earlier: Fit, epochs: int | None = None) -> Arrays:
        """It learns from the new events and not from all, so that its cost follows theirs."""
        learnt_lengths = np.zeros(len(log.users), np.int64)
        learnt_lengths[: len(earlier.arrays["history_lengths"])] = earlier.arrays["history_lengths"]
        if self.options.order != "times":
            return self._continued(log, earlier, learnt_lengths)
        # One day's events alone would pull it their way, so the days before come too, and count for less.
        lengths = np.minimum(learnt_lengths, self._lengths_before_the_latest(log))
        new_share = (len(log) - learnt_lengths.sum()) / max(len(log) - lengths.sum(), 1)
        return self._continued(log, earlier, lengths, float(new_share))

    def forgetting(self, log: Log, earlier: Fit, items: np.ndarray) -> Arrays:
        return super().forgetting(log, earlier, items) | _all_learnt(log)

    def _lengths_before_the_latest(self, log: Log) -> np.ndarray:
        """Every training on a log with times ends on its latest events, since those say most about what is next."""
        return log.histories.select(ages(log.histories, "times") >= WINDOW_SHARE).lengths

    def _continued(self, log: Log, earlier: Fit, lengths: np.ndarray, new_share: float = 1) -> Arrays:
        """On the events beyond each user's first `lengths`, of which it may have met all but `new_share`."""
        network = self.carried_over(log, earlier.arrays)
        norms = torch.from_numpy(earlier.arrays["items.lengths"][: network.n_items]).to(self.run.device)
        network.items.weight.data[: len(norms)] *= norms[:, None].clamp(min=1)
        latest = _latest_events(log.histories, lengths, given(self.options.order))
        passes = max(1, math.ceil(round(new_share, 1) * earlier.trace.best_epoch / 2))
        return self._trained(network, log, latest, passes, _LATER_RATE_SHARE * (1 + new_share) / 2).arrays

    def _trained(self, network: NextNetwork, log: Log, histories: Histories, epochs: int, rate_share: float = 1) -> Fit:
        baskets, trace = Baskets.of(histories, given(self.options.order)), Trace()
        if len(baskets.users):
            trace = train_epochs(
                network, Plan(baskets, epochs, rate_share), self.run, self.label, self.schedule, epochs
            )
        return Fit(network.arrays() | _all_learnt(log), trace)


def _all_learnt(log: Log) -> Arrays:
    return {"history_lengths": log.histories.lengths.astype(np.int32)}


def _latest_events(histories: Histories, earlier_lengths: np.ndarray, order: Order) -> Histories:
    """Those of each user who has more than before: the new ones and a few more, in whole baskets."""
    n_new = histories.lengths - earlier_lengths
    ago, rows = baskets_ago(histories, order), histories.event_rows
    context = np.clip(_CONTEXT_IN_ALL // max(int(np.count_nonzero(n_new)), 1), *_CONTEXT_EVENTS)
    oldest_kept = np.maximum(histories.starts[1:] - n_new - context, histories.starts[:-1])
    return histories.select((n_new > 0)[rows] & (ago <= ago[oldest_kept[rows]]))
