"""The results of several models on one split."""

import json
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from gcvqae.data.matrix import entry_rows
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.backtest import Backtest
from gcvqae.evaluation.future import MANY_REPEATS
from gcvqae.evaluation.significance import LEVEL, holm, interval, paired_p_value
from gcvqae.experiments.entrants import Outcome
from gcvqae.experiments.judge import Judge
from gcvqae.experiments.report import render
from gcvqae.io.files import FilePath, make_folder, replacing
from gcvqae.io.html import html_paragraphs, html_tables
from gcvqae.io.results import Result, trec_ids, write_tables
from gcvqae.io.text import TextTable
from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.support.places import Place, place_of

_RULES = {"popular": "popular items", "recent": "recent best sellers", "repeat": "each user's own items"}
_SHORT_LIST = 20


def _p_value_text(p: float | None) -> str:
    if p is None:
        return ""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _seconds_text(seconds: float | None, digits: int) -> str:
    return "" if seconds is None else f"{seconds:.{digits}f} s"


@dataclass(frozen=True, repr=False)
class Comparison:
    """Several models' results on one split, the best first.

    NDCG@100 decides or, if some given lists are shorter, NDCG at their length.
    """

    judge: Judge
    k: int  # the length of list that decides
    outcomes: dict[str, Outcome]  # best first
    failures: dict[str, str]

    def __repr__(self) -> str:
        shown = [Result(pa.table(list(zip(*table.rows, strict=True)), table.header)) for table in self.tables()]
        return f"{self.verdict}\n" + "\n\n".join(map(repr, shown))

    def _repr_html_(self) -> str:
        return html_paragraphs([self.verdict]) + html_tables(self.tables()) + html_paragraphs(self.notes())

    @property
    def metric(self) -> str:
        """The name of the metric that decides."""
        return f"ndcg@{self.k}"

    @property
    def best(self) -> str:
        """The name of the model that has the highest of it."""
        return next(iter(self.outcomes))

    @cached_property
    def p_values(self) -> dict[str, float]:
        """Of each model against the best. The best was picked after the fact, so every pair is corrected for."""
        pairs = {(a, b): paired_p_value(self._scores(a), self._scores(b)) for a, b in combinations(self.outcomes, 2)}
        return {other: p for (first, other), p in holm(pairs).items() if first == self.best}

    def is_worse(self, name: str, than: str) -> bool:
        """Whether one model trails another by more than chance would give, in a paired test at 5%."""
        own, others = self._scores(name), self._scores(than)
        return bool(own.mean() < others.mean() and paired_p_value(own, others) < LEVEL)

    def _scores(self, name: str) -> np.ndarray:
        if name not in self.outcomes:
            raise GcvqaeError(f"{name!r} has no result. These have: {', '.join(self.outcomes)}.")
        return self.outcomes[name].evaluation.per_user[self.metric]

    @property
    def verdict(self) -> str:
        """The result in words, against the best of the plain rules."""
        rule = next(name for name in self.outcomes if name in _RULES)
        best, of_rule = (self._scores(name).mean() for name in (self.best, rule))
        ran = " that ran" if self.failures else ""
        failed = f" {' and '.join(self.failures)} did not finish, and might have done better." if self.failures else ""
        if best == of_rule:
            return f"No model{ran} beats recommending {_RULES[rule]} (NDCG@{self.k} {best:.3f}).{failed}"
        lead = f"{self.best} ranks best, with NDCG@{self.k} {best:.3f} against {of_rule:.3f} for {_RULES[rule]}"
        rivals = [name for name in self.outcomes if self.p_values.get(name, 0) >= LEVEL]
        if rivals:
            return f"{lead}, but its lead over {' and '.join(rivals)} could be chance.{failed}"
        others = "the other models that ran" if self.failures else "every other model"
        return f"{lead}, and its lead over {others} is too large to be chance.{failed}"

    def rows(self) -> list[dict[str, Any]]:
        """One per model: every metric with its 95% interval, the test against the best, and the times."""
        rows = []
        for name, outcome in self.outcomes.items():
            row: dict[str, Any] = {"model": name, "p_value": self.p_values.get(name)}
            row |= {"fit_seconds": outcome.fit_seconds, "scoring_seconds": outcome.scoring_seconds}
            row |= outcome.evaluation.figures()
            for metric, values in outcome.evaluation.per_user.items():
                row[f"{metric}_low"], row[f"{metric}_high"] = interval(values)
            row |= {"options": json.dumps(outcome.options), "notes": " ".join(outcome.notes), "error": None}
            rows.append(row)
        blank = dict.fromkeys(rows[0])
        return rows + [blank | {"model": name, "error": why} for name, why in self.failures.items()]

    def summary(self) -> list[list[str]]:
        """A header, then the main figures of each model that ran, as text."""
        short, shown = min(self.k, _SHORT_LIST), []
        for row in self.rows()[: len(self.outcomes)]:
            cells = {
                "model": row["model"],
                self.metric: f"{row[self.metric]:.4f}",
                "95% interval": f"{row[f'{self.metric}_low']:.4f} to {row[f'{self.metric}_high']:.4f}",
                "p against best": _p_value_text(row["p_value"]),
                **{f"{name}@{short}": f"{row[f'{name}@{short}']:.4f}" for name in ("ndcg", "recall")},
                f"coverage@{short}": f"{row[f'coverage@{short}']:.1%}",
                "fit": _seconds_text(row["fit_seconds"], 1),
                "scoring": _seconds_text(row["scoring_seconds"], 2),
            }
            shown.append(list(cells.values()))
        return [list(cells), *shown]

    def tables(self) -> list[TextTable]:
        header, *rows = self.summary()
        tables, backtests = [TextTable("Results", header, rows)], self._backtests
        first = backtests.get(self.best)
        if first and len(first.folds) > 1:
            rows = [
                [
                    str(period),
                    f"{fold.n_users:,}",
                    *(f"{each.folds[period][self.metric]:.4f}" for each in backtests.values()),
                ]
                for period, fold in first.folds.items()
            ]
            tables.append(TextTable(f"NDCG@{self.k} in each fold", ["period", "users", *backtests], rows))
        if first and first.by_targets:
            short = min(self.k, _SHORT_LIST)
            columns = [(kind, f"{name}@{short}") for kind in first.by_targets for name in ("ndcg", "recall")]
            rows = [
                [name, *(f"{each.by_targets[kind][metric]:.4f}" for kind, metric in columns)]
                for name, each in backtests.items()
            ]
            header = ["model", *(f"{kind}: {metric}" for kind, metric in columns)]
            tables.append(TextTable("On items that were new to their user, and on repeats", header, rows))
        return tables

    def notes(self) -> list[str]:
        notes = [f"{name} failed: {reason}" for name, reason in self.failures.items()]
        first = self._backtests.get(self.best)
        if first and (first.by_targets or first.repeat_share >= MANY_REPEATS):
            advice = "" if first.by_targets else " Only the new items were targets: --include-seen counts both."
            notes.append(f"{first.repeats_in_words()}.{advice}")
        return notes + [f"{name}: {note}" for name, outcome in self.outcomes.items() for note in outcome.notes]

    @property
    def _backtests(self) -> dict[str, Backtest]:
        evaluations = {name: outcome.evaluation for name, outcome in self.outcomes.items()}
        return {name: each for name, each in evaluations.items() if isinstance(each, Backtest)}

    def to_dict(self) -> dict[str, Any]:
        """The verdict and the rows, as plain data. In a backtest each row also has its folds."""
        details = {name: backtest.details() for name, backtest in self._backtests.items()}
        rows = [row | details.get(row["model"], {}) for row in self.rows()]
        facts = {"verdict": self.verdict, "split": self.judge.split.name, "metric": self.metric, "best": self.best}
        return facts | {"models": rows}

    def to_pandas(self) -> Any:
        """The rows as a data frame."""
        return pa.Table.from_pylist(self.rows()).to_pandas()

    def write(self, path: FilePath) -> None:
        """As JSON, or as a table by its extension."""
        if place_of(path).suffix.lower() == ".json":
            self._write_text(path, json.dumps(self.to_dict(), indent=1))
        else:
            write_tables([pa.Table.from_pylist(self.rows())], path, self.judge.origin)

    def write_runs(self, folder: FilePath) -> None:
        """MODEL.trec for each model, and the targets as qrels.txt. Several folds go to fold-1, fold-2 and so on."""
        make_folder(folder, self.judge.origin)
        for fold in range(self.judge.n_folds):
            self._write_fold(
                fold, place_of(folder) / f"fold-{fold + 1}" if self.judge.n_folds > 1 else place_of(folder)
            )

    def _write_fold(self, fold: int, folder: Place) -> None:
        holdout, items, origin = self.judge.holdout(fold), self.judge.catalogue.ids.text, self.judge.origin
        users = self.judge.log.users.text.take(holdout.users)
        make_folder(folder, origin)
        for name, outcome in self.outcomes.items():
            lists = outcome.lists[fold]
            rows, places = (lists != NO_ITEM).nonzero()
            run = {"user_id": users.take(rows), "item_id": items.take(lists[rows, places]), "rank": places + 1}
            write_tables([pa.table(run)], folder / f"{name}.trec", origin)
        target_users = trec_ids(users.take(entry_rows(holdout.wanted)))
        pairs = zip(target_users, trec_ids(items.take(holdout.wanted.indices)), strict=True)
        self._write_text(folder / "qrels.txt", "".join(f"{user} 0 {item} 1\n" for user, item in pairs))

    def write_report(self, path: FilePath) -> None:
        """One self-contained HTML file."""
        self._write_text(path, render(self.verdict, self.tables(), self.notes(), self.judge, self.k, self.outcomes))

    def _write_text(self, path: FilePath, text: str) -> None:
        with replacing(path, self.judge.origin) as scratch:
            scratch.write_text(text, encoding="utf-8")
