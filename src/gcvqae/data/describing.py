"""The facts about a log that a user checks before trusting it."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from gcvqae.data.matrix import column_lengths, row_lengths

if TYPE_CHECKING:
    from gcvqae.data.log import Log


def _spread(counts: np.ndarray) -> dict[str, int]:
    quantiles = np.quantile(counts, [0, 0.5, 0.9, 1], method="lower").tolist()
    return dict(zip(["least", "median", "90th_percentile", "most"], quantiles, strict=True))


def describe_log(log: "Log") -> dict[str, Any]:
    liked = log.liked
    facts: dict[str, Any] = {"users": len(log.users), "items": len(log.items), "likes": liked.nnz}
    if len(log.users):
        facts["sparsity"] = 1 - liked.nnz / (len(log.users) * len(log.items))
        facts["likes_per_user"], facts["likes_per_item"] = _spread(row_lengths(liked)), _spread(column_lengths(liked))
    if log.times is not None and len(log):
        first, last = np.nanmin(log.times), np.nanmax(log.times)
        facts["time"] = {"first": str(np.datetime64(int(first), "s")), "last": str(np.datetime64(int(last), "s"))}
        facts["time"]["span_in_days"] = round(float(last - first) / 86400, 1)
    if log.titles is not None:
        facts["items_with_titles"] = len(log.titles) - log.titles.null_count
    return facts | ({"account": {"rows": log.account.rows} | asdict(log.account)} if log.account.rows else {})
