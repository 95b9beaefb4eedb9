"""The windows of time that a backtest judges."""

import math
import re
from datetime import timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gcvqae.data.log import Log
from gcvqae.data.order import date_text, last_moment
from gcvqae.data.reading.table import column_of
from gcvqae.data.reading.times import read_times
from gcvqae.errors import GcvqaeError
from gcvqae.scoring.list_request import whole_number

MOST_FOLDS = 100
_JUDGED_SHARE = 0.2  # of the events, if no cut or horizon is given
_UNITS = {
    "s|secs?|seconds?": 1,
    "mins?|minutes?": 60,  # no bare m, which may be meant as months
    "h|hours?": 3600,
    "d|days?": 86_400,
    "w|weeks?": 7 * 86_400,
}


class Period(NamedTuple):
    """In seconds. An event at the cut is within it, and one at the end is not."""

    cut: float
    end: float

    def __str__(self) -> str:
        return " to ".join(date_text(moment).removesuffix("T00:00:00").replace("T", " ") for moment in self)


def periods_of(log: Log, cut: Any, horizon: Any, folds: int) -> list[Period]:
    """They follow each other from `cut`. With no cut, the last one ends with the log."""
    if whole_number(folds, "--folds") > MOST_FOLDS:
        raise GcvqaeError(f"--folds may be {MOST_FOLDS} at most.")
    times = _every_time(log)
    log_end = math.floor(last_moment(times)) + 1
    if cut is None and horizon is None:
        shares = np.linspace(1 - _JUDGED_SHARE, 1, folds, endpoint=False)
        bounds = [*np.quantile(times, shares, method="higher"), log_end]
    elif horizon is None:
        bounds = [*np.linspace(_moment(cut, log), log_end, folds + 1)]
    else:
        seconds = _seconds(horizon)
        first = log_end - folds * seconds if cut is None else _moment(cut, log)
        bounds = [first + fold * seconds for fold in range(folds + 1)]
    span = f"The log runs from {Period(times.min(), log_end - 1)}."
    if bounds[0] <= times.min():
        raise GcvqaeError(f"No event is before the cut, so there is nothing to learn from. {span}")
    if bounds[-2] >= log_end:
        which = "cut" if folds == 1 else f"last of the {folds} cuts, which follow each other from --cut"
        raise GcvqaeError(f"No event is after the {which}. {span}")
    return [Period(float(start), float(min(end, log_end))) for start, end in pairwise(bounds)]


def _every_time(log: Log) -> np.ndarray:
    if log.times is None:
        raise GcvqaeError("A split by time needs times. Name their column with --time-column.")
    if log.reading.repeats_are_lost:
        raise GcvqaeError(
            "A split by time needs every event, and this model's file has only each user's latest on each item. "
            "Give the log itself."
        )
    n_untimed = np.count_nonzero(np.isnan(log.times))
    if n_untimed:
        raise GcvqaeError(f"A split by time needs every event's time, and {n_untimed:,} have none.")
    return log.times


def _moment(cut: Any, log: Log) -> float:
    """It is read as a cell of the log's own column would be."""
    try:
        (moment,) = read_times(column_of([cut]), np.ones(1, bool), "cut", log.reading.date_order)
    except ValueError, TypeError, NotImplementedError:
        moment = math.nan
    if math.isnan(moment):
        raise GcvqaeError(f"--cut: write a date such as 2025-01-31 or '2025-01-31 18:00', not {str(cut)[:40]!r}.")
    return float(moment)


def _seconds(horizon: Any) -> float:
    seconds = 0.0
    if isinstance(horizon, timedelta | np.timedelta64):
        seconds = float(np.timedelta64(horizon) / np.timedelta64(1, "s"))
    for unit, length in _UNITS.items():
        written = re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?) ?(?:{unit})", str(horizon).strip().lower())
        if written and isinstance(horizon, str):
            seconds = float(written[1]) * length
    if not seconds > 0:
        raise GcvqaeError(f"--horizon: write a span such as 14d, 2w, 36h or 90min, not {str(horizon)[:40]!r}.")
    return seconds
