import numpy as np

from gcvqae.data.log import Log
from gcvqae.data.order import ages
from gcvqae.kernels.arrays import Arrays
from gcvqae.models.rules.options import Popular, Recent
from gcvqae.models.trainer import Trainer, item_counts_of
from gcvqae.support.settings import given

_TIE_BREAK = 1e-4  # of a decayed event, for each like of all time


class PopularTrainer(Trainer[Popular]):
    shares_work = True

    def solve(self, log: Log) -> Arrays:
        return {}  # every model counts its items


class RecentTrainer(Trainer[Recent]):
    shares_work = True

    def solve(self, log: Log) -> Arrays:
        event_ages = ages(log.histories, given(self.options.order))
        return {"popularity": recent_popularity(log, event_ages, self.options.half_life)}


def decayed_counts(items: np.ndarray, event_ages: np.ndarray, half_life: float, n_items: int) -> np.ndarray:
    return np.bincount(items, 0.5 ** (event_ages / half_life), n_items)


def recent_popularity(log: Log, event_ages: np.ndarray, half_life: float) -> np.ndarray:
    """Each item's share of recent goals, in which a user counts once, at their latest. All-time likes break ties."""
    is_goal = log.grouped().are_goals()
    goals = log.histories.select(is_goal)
    latest = goals.liked_events
    counts = decayed_counts(goals.item_indices[latest], event_ages[is_goal][latest], half_life, len(log.items))
    likes = item_counts_of(log)["item_counts"]
    counts = (counts + _TIE_BREAK * likes) * (likes > 0)
    return (counts / counts.sum()).astype(np.float32)
