"""A comparison as one self-contained HTML page."""

from importlib.resources import files
from typing import Any

import numpy as np

from gcvqae.errors import require
from gcvqae.evaluation.breakdown import by_history_length, by_item_popularity
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, find_hits
from gcvqae.evaluation.splits import DESCRIPTIONS
from gcvqae.experiments.outcome import Outcome
from gcvqae.kernels.arrays import NO_ITEM

_SAMPLE_USERS, _SAMPLE_ITEMS, _SAMPLE_MODELS = 3, 8, 3


def render(
    verdict: str,
    summary: list[list[str]],
    split: str,
    holdout: Holdout,
    outcomes: dict[str, Outcome],
    failures: dict[str, str],
) -> str:
    jinja2 = require("jinja2", "report")
    require("matplotlib", "report")
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = (
        jinja2.Environment(autoescape=True)
        .from_string(source)
        .render(
            verdict=verdict,
            header=summary[0],
            rows=summary[1:],
            split=DESCRIPTIONS[split],
            holdout=holdout,
            outcomes=outcomes,
            failures=failures,
            samples=_samples(holdout, outcomes),
            **_plots(holdout, outcomes),
        )
    )
    return str(page)


def _plots(holdout: Holdout, outcomes: dict[str, Outcome]) -> dict[str, Any]:
    from gcvqae.experiments.plots import bars, lines

    curves, code_shares = {}, {}
    for name, outcome in outcomes.items():
        checked = [epoch for epoch in outcome.report.epochs if DECIDING_METRIC in epoch]
        if checked:
            curves[name] = [epoch["epoch"] for epoch in checked], [epoch[DECIDING_METRIC] for epoch in checked]
        counts = outcome.code_counts
        if counts is not None:
            percentages = 100 * np.sort(counts)[::-1] / counts.sum()
            code_shares[name] = list(range(1, len(counts) + 1)), percentages.tolist()
    lists = {name: outcome.lists for name, outcome in outcomes.items()}
    by_length, by_popularity = by_history_length(holdout, lists), by_item_popularity(holdout, lists)
    return {
        "curves": curves and lines(curves, "epoch", "validation NDCG@100", list(outcomes)),
        "codebook": code_shares and lines(code_shares, "code, most used first", "% of users' groups", list(outcomes)),
        "codes_used": {name: (np.count_nonzero(shares), len(shares)) for name, (_, shares) in code_shares.items()},
        "by_length": bars(*by_length, "items in the history", "NDCG@100"),
        "by_popularity": bars(*by_popularity, "users who liked the item", "share found in top 100"),
    }


def _samples(holdout: Holdout, outcomes: dict[str, Outcome]) -> list[dict[str, Any]]:
    """Random users of middling history length. Their ids are left out, since a report gets passed around."""
    catalogue, likes = holdout.train.catalogue, holdout.queries.histories.liked

    def name(item: int) -> str:
        title = None if catalogue.titles is None else catalogue.titles[item].as_py()
        return str(title or catalogue.ids.values[item].as_py())

    def top(items: np.ndarray, row: int) -> list[tuple[str, bool]]:
        hits = find_hits(items[None], holdout.wanted[row : row + 1])[0]
        return [(name(item), hit) for item, hit in zip(items, hits, strict=True) if item != NO_ITEM]

    middling = np.argsort(abs(likes.lengths - np.median(likes.lengths)), kind="stable")[:_SAMPLE_USERS]
    shown = dict(list(outcomes.items())[:_SAMPLE_MODELS])
    return [
        {
            "history": [name(item) for item in likes.take(np.array([row])).columns[:_SAMPLE_ITEMS]],
            "length": likes.lengths[row],
            "lists": {model: top(outcome.lists[row, :_SAMPLE_ITEMS], row) for model, outcome in shown.items()},
        }
        for row in middling
    ]
