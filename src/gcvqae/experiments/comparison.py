"""The results of several models on one split."""

import json
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import pyarrow as pa

from gcvqae.data.matrix import entry_rows
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC
from gcvqae.evaluation.significance import LEVEL, holm, interval, paired_p_value
from gcvqae.experiments.outcome import Outcome
from gcvqae.experiments.report import render
from gcvqae.io.files import NOWHERE, FilePath, Origin, make_folder, replacing
from gcvqae.io.results import Result, trec_ids, write_tables
from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.support.places import place_of


def _p_value_text(p: float | None) -> str:
    if p is None:
        return ""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """Several models' results on one split, the best first."""

    split: str
    holdout: Holdout
    outcomes: dict[str, Outcome]  # best first
    failures: dict[str, str]

    def __repr__(self) -> str:
        header, *rows = self.summary()
        columns = list(zip(*rows, strict=True))
        return f"{self.verdict}\n{Result(pa.table(columns, header))}"

    @property
    def best(self) -> str:
        """The name of the model with the highest NDCG@100."""
        return next(iter(self.outcomes))

    @cached_property
    def p_values(self) -> dict[str, float]:
        """Of each model against the best. The best was picked after the fact, so every pair is corrected for."""
        scores = {name: outcome.evaluation.per_user[DECIDING_METRIC] for name, outcome in self.outcomes.items()}
        pairs = {(a, b): paired_p_value(scores[a], scores[b]) for a, b in combinations(scores, 2)}
        return {other: p for (first, other), p in holm(pairs).items() if first == self.best}

    @property
    def verdict(self) -> str:
        """The result in a sentence."""
        best = self.outcomes[self.best].evaluation[DECIDING_METRIC]
        popular = self.outcomes["popular"].evaluation[DECIDING_METRIC]
        if self.best == "popular":
            return f"No model beats recommending popular items (NDCG@100 {best:.3f})."
        lead = f"{self.best} ranks best, with NDCG@100 {best:.3f} against {popular:.3f} for popular items"
        rivals = [name for name in self.outcomes if self.p_values.get(name, 0) >= LEVEL]
        if rivals:
            return f"{lead}, but its lead over {' and '.join(rivals)} could be chance."
        return f"{lead}, and its lead over every other model is too large to be chance."

    def rows(self) -> list[dict[str, Any]]:
        """One per model: every metric with its 95% interval, the test against the best, and the times."""
        rows = []
        for name, outcome in self.outcomes.items():
            row = {"model": name, "p_value": self.p_values.get(name), "fit_seconds": outcome.report.seconds}
            row |= {"scoring_seconds": outcome.scoring_seconds} | outcome.evaluation.to_dict()
            for metric, values in outcome.evaluation.per_user.items():
                row[f"{metric}_low"], row[f"{metric}_high"] = interval(values)
            row |= {"options": json.dumps(outcome.options), "notes": " ".join(outcome.report.notes), "error": None}
            rows.append(row)
        blank = dict.fromkeys(rows[0])
        return rows + [blank | {"model": name, "error": why} for name, why in self.failures.items()]

    def summary(self) -> list[list[str]]:
        """A header, then the main figures of each model that ran, as text."""
        header = ["model", "ndcg@100", "95% interval", "p against best"]
        header += ["ndcg@20", "recall@20", "coverage@20", "fit", "scoring"]
        table = [header]
        for row in self.rows()[: len(self.outcomes)]:
            p = _p_value_text(row["p_value"])
            span = f"{row['ndcg@100_low']:.4f} to {row['ndcg@100_high']:.4f}"
            metrics = f"{row['ndcg@20']:.4f}", f"{row['recall@20']:.4f}", f"{row['coverage@20']:.1%}"
            times = f"{row['fit_seconds']:.1f} s", f"{row['scoring_seconds']:.2f} s"
            table.append([row["model"], f"{row['ndcg@100']:.4f}", span, p, *metrics, *times])
        return table

    def to_dict(self) -> dict[str, Any]:
        """The verdict and the rows, as plain data."""
        return {"verdict": self.verdict, "split": self.split, "best": self.best, "models": self.rows()}

    def to_pandas(self) -> Any:
        """The rows as a data frame."""
        return pa.Table.from_pylist(self.rows()).to_pandas()

    def write(self, path: FilePath) -> None:
        """As JSON, or as a table by its extension."""
        if place_of(path).suffix.lower() == ".json":
            self._write_text(path, json.dumps(self.to_dict(), indent=1))
        else:
            write_tables([pa.Table.from_pylist(self.rows())], path, self._origin)

    def write_runs(self, folder: FilePath) -> None:
        """MODEL.trec for each model, and the targets as qrels.txt."""
        make_folder(folder, self._origin)
        log = self.holdout.train
        users = log.users.text.take(self.holdout.users)
        items = log.items.text
        for name, outcome in self.outcomes.items():
            rows, places = (outcome.lists != NO_ITEM).nonzero()
            lists = {
                "user_id": users.take(rows),
                "item_id": items.take(outcome.lists[rows, places]),
                "rank": places + 1,
            }
            write_tables([pa.table(lists)], place_of(folder) / f"{name}.trec", self._origin)
        targets = self.holdout.wanted
        target_users = trec_ids(users.take(entry_rows(targets)))
        target_items = trec_ids(items.take(targets.indices))
        pairs = zip(target_users, target_items, strict=True)
        self._write_text(place_of(folder) / "qrels.txt", "".join(f"{user} 0 {item} 1\n" for user, item in pairs))

    def write_report(self, path: FilePath) -> None:
        """One self-contained HTML file."""
        page = render(self.verdict, self.summary(), self.split, self.holdout, self.outcomes, self.failures)
        self._write_text(path, page)

    @property
    def _origin(self) -> Origin:
        return NOWHERE.including(self.holdout.train)

    def _write_text(self, path: FilePath, text: str) -> None:
        with replacing(path, self._origin) as scratch:
            scratch.write_text(text, encoding="utf-8")
