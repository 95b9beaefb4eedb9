"""A comparison as one self-contained HTML page."""

from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np

from gcvqae.data.matrix import row_lengths
from gcvqae.errors import require
from gcvqae.evaluation.breakdown import by_history_length, by_item_popularity
from gcvqae.evaluation.metrics import DECIDING_METRIC, find_hits
from gcvqae.evaluation.splits import DESCRIPTIONS
from gcvqae.kernels.top_k import NO_ITEM

if TYPE_CHECKING:
    from gcvqae.experiments.comparison import Comparison

_SAMPLE_USERS, _SAMPLE_ITEMS, _SAMPLE_MODELS = 3, 8, 3


def render(comparison: "Comparison") -> str:
    jinja2, _ = require("jinja2", "report"), require("matplotlib", "report")
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    header, *rows = comparison.summary()
    return str(
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            comparison=comparison,
            split=DESCRIPTIONS[comparison.split],
            header=header,
            rows=rows,
            samples=_samples(comparison),
            **_plots(comparison),
        )
    )


def _plots(comparison: "Comparison") -> dict[str, Any]:
    from gcvqae.experiments.plots import bars, lines

    outcomes, holdout, curves, shares = comparison.outcomes, comparison.holdout, {}, {}
    for name, outcome in outcomes.items():
        if checked := [epoch for epoch in outcome.report.epochs if DECIDING_METRIC in epoch]:
            curves[name] = [epoch["epoch"] for epoch in checked], [epoch[DECIDING_METRIC] for epoch in checked]
        if (counts := outcome.code_counts) is not None:
            shares[name] = list(range(1, len(counts) + 1)), (100 * np.sort(counts)[::-1] / counts.sum()).tolist()
    lists = {name: outcome.lists for name, outcome in outcomes.items()}
    return {
        "curves": curves and lines(curves, "epoch", "validation NDCG@100", list(outcomes)),
        "codebook": shares and lines(shares, "code, most used first", "% of users' groups", list(outcomes)),
        "codes_used": {name: (np.count_nonzero(used), len(used)) for name, (_, used) in shares.items()},
        "by_length": bars(*by_history_length(holdout, lists), "items in the history", "NDCG@100"),
        "by_popularity": bars(
            *by_item_popularity(holdout, lists), "users who liked the item", "share found in top 100"
        ),
    }


def _samples(comparison: "Comparison") -> list[dict[str, Any]]:
    """Random users of middling history length. Their ids are left out, since a report gets passed around."""
    log, holdout = comparison.log, comparison.holdout
    histories = holdout.queries.histories

    def name(code: int) -> str:
        return str((log.titles is not None and log.titles[code].as_py()) or log.items.values[code].as_py())

    def top(items: np.ndarray, row: int) -> list[tuple[str, bool]]:
        hits = find_hits(items[None], holdout.targets[row : row + 1])[0]
        return [(name(item), hit) for item, hit in zip(items, hits, strict=True) if item != NO_ITEM]

    lengths = row_lengths(histories)
    shown = dict(list(comparison.outcomes.items())[:_SAMPLE_MODELS])
    return [
        {
            "history": [name(item) for item in histories[row : row + 1].indices[:_SAMPLE_ITEMS]],
            "length": lengths[row],
            "lists": {model: top(outcome.lists[row, :_SAMPLE_ITEMS], row) for model, outcome in shown.items()},
        }
        for row in np.argsort(abs(lengths - np.median(lengths)), kind="stable")[:_SAMPLE_USERS]
    ]
