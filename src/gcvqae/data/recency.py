"""How recent each like is, as the value of its entry in a matrix of histories.

Time is counted in events, not days, so that a quiet year and a busy week need no different settings.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.log import Log
from gcvqae.data.matrix import with_values
from gcvqae.data.merging import distinct_pairs

HALF_LIFE = 0.2  # a like's recency halves with each fifth of the log's likes that follow it
_KNOTS = 101


def clock_of(log: Log) -> list[float]:
    """The times by which each hundredth of the log had happened. Empty for a log without times."""
    if log.times is None or np.isnan(log.times).all():
        return []
    return np.nanquantile(log.times, np.linspace(0, 1, _KNOTS)).tolist()


def recent_likes(log: Log, clock: Sequence[float]) -> csr_array:
    """`log.liked`, with values from 1/32 for the oldest likes to 1 for the newest. Without times, all are 1."""
    if log.times is None or not clock or not log.liked.nnz:
        return log.liked
    times = distinct_pairs(log if log.likes is None else log.select(log.likes)).times
    later = np.interp(np.asarray(times), clock, np.linspace(1, 0, len(clock)))
    return with_values(log.liked, 0.5 ** (np.nan_to_num(later, nan=0.5) / HALF_LIFE))
