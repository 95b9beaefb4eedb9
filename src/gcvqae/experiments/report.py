"""A comparison as one self-contained HTML page."""

from importlib.resources import files
from typing import Any

import numpy as np

from gcvqae.data.catalogue import Catalogue
from gcvqae.errors import require
from gcvqae.evaluation.breakdown import Breakdown, by_history_length, by_item_popularity
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, find_hits
from gcvqae.evaluation.splits import DESCRIPTIONS
from gcvqae.experiments.entrants import Outcome
from gcvqae.experiments.judge import Judge
from gcvqae.io.text import TextTable
from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.scoring.filters import Limits
from gcvqae.scoring.rules import rule_texts

_SAMPLE_USERS, _SAMPLE_ITEMS, _SAMPLE_MODELS = 3, 8, 3


def render(
    verdict: str, tables: list[TextTable], notes: list[str], judge: Judge, k: int, outcomes: dict[str, Outcome]
) -> str:
    """The plots and samples are of the last fold."""
    jinja2 = require("jinja2", "report")
    require("matplotlib", "report")
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    holdout = judge.holdout(judge.n_folds - 1)
    lists = {name: outcome.lists[-1][:, :k] for name, outcome in outcomes.items()}
    page = template.render(
        verdict=verdict,
        tables=tables,
        notes=notes,
        split=DESCRIPTIONS[judge.split.name],
        judge=judge,
        limits=_limits_in_words(judge.limits),
        n_users=next(iter(outcomes.values())).evaluation.n_users,
        samples=_samples(judge.catalogue, holdout, lists),
        **_plots(
            outcomes,
            by_history_length(holdout, lists, k),
            by_item_popularity(holdout, judge.item_counts(holdout), lists),
            k,
        ),
    )
    return str(page)


def _limits_in_words(limits: Limits) -> list[str]:
    rules = {"only": limits.only, "except": limits.except_, "at most": limits.max_per}
    lists = {"an allow list": limits.allow, "a deny list": limits.deny}
    words = [f"{kind} {rule}" for kind, given in rules.items() for rule in rule_texts(given)]
    return words + [kind for kind, given in lists.items() if given is not None]


def _plots(outcomes: dict[str, Outcome], by_length: Breakdown, by_popularity: Breakdown, k: int) -> dict[str, Any]:
    from gcvqae.experiments.plots import bars, lines

    curves, code_shares = {}, {}
    for name, outcome in outcomes.items():
        checked = [epoch for epoch in outcome.epochs if DECIDING_METRIC in epoch]
        if checked:
            curves[name] = [epoch["epoch"] for epoch in checked], [epoch[DECIDING_METRIC] for epoch in checked]
        counts = outcome.code_counts
        if counts is not None:
            percentages = 100 * np.sort(counts)[::-1] / counts.sum()
            code_shares[name] = list(range(1, len(counts) + 1)), percentages.tolist()
    return {
        "curves": curves and lines(curves, "epoch", "validation NDCG@100", list(outcomes)),
        "codebook": code_shares and lines(code_shares, "code, most used first", "% of users' groups", list(outcomes)),
        "codes_used": {name: (np.count_nonzero(shares), len(shares)) for name, (_, shares) in code_shares.items()},
        "by_length": bars(*by_length, "items in the history", f"NDCG@{k}"),
        "by_popularity": bars(*by_popularity, "users who liked the item", f"share found in top {k}"),
    }


def _samples(catalogue: Catalogue, holdout: Holdout, lists: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """Random users of middling history length. Their ids are left out, since a report gets passed around."""
    likes = holdout.queries.histories.liked

    def name(item: int) -> str:
        title = None if catalogue.titles is None else catalogue.titles[item].as_py()
        return str(title or catalogue.ids.values[item].as_py())

    def top(items: np.ndarray, row: int) -> list[tuple[str, bool]]:
        hits = find_hits(items[None], holdout.wanted[row : row + 1])[0]
        return [(name(item), hit) for item, hit in zip(items, hits, strict=True) if item != NO_ITEM]

    middling = np.argsort(abs(likes.lengths - np.median(likes.lengths)), kind="stable")[:_SAMPLE_USERS]
    shown = dict(list(lists.items())[:_SAMPLE_MODELS])
    return [
        {
            "history": [name(item) for item in likes.take(np.array([row])).columns[:_SAMPLE_ITEMS]],
            "length": likes.lengths[row],
            "lists": {model: top(items[row, :_SAMPLE_ITEMS], row) for model, items in shown.items()},
        }
        for row in middling
    ]
