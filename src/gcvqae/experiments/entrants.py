"""How each kind of entrant does before a judge: a model to train, a saved model, or lists made elsewhere."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from gcvqae.data.ids import UNKNOWN
from gcvqae.data.matrix import has_cells
from gcvqae.data.order import date_text
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import Evaluation
from gcvqae.experiments.given_lists import GivenLists, carried_lists, carrying
from gcvqae.experiments.judge import Judge
from gcvqae.fitting.fit import fit
from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models import Options, Popular, Recent
from gcvqae.recommender import Recommender
from gcvqae.scoring.top_lists import Lists, Queries, top_lists
from gcvqae.scoring.user_index import user_codes
from gcvqae.training.run import Run


@dataclass
class Outcome:
    """What is not a sum over the folds, or one for each, is the last fold's."""

    evaluation: Evaluation = field(init=False)
    lists: list[np.ndarray] = field(default_factory=list)  # for each fold, its users x the judge's items
    options: dict[str, object] = field(default_factory=dict)
    epochs: list[dict[str, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fit_seconds: float | None = None
    scoring_seconds: float | None = None
    code_counts: np.ndarray | None = None  # how often the test users' groups chose each code


def of_options(judge: Judge, options: Options, run: Run) -> Outcome:
    """It is trained anew for each fold, as `train` would."""
    outcome = Outcome()

    def lists_for(fold: int, holdout: Holdout) -> np.ndarray:
        if not run.interrupted:
            has_nothing_to_validate = isinstance(options, Popular | Recent)
            saved = fit(options, holdout.training_log, run, 1 if has_nothing_to_validate else None)
        if run.interrupted:  # half a training is no fair entry
            raise KeyboardInterrupt
        outcome.fit_seconds = (outcome.fit_seconds or 0) + saved.report.seconds
        outcome.epochs, outcome.notes = saved.report.epochs, list(saved.report.notes)
        return _lists_of_model(judge, Recommender(saved, run.scoring_device), holdout, outcome)

    outcome.evaluation = judge.evaluation(lists_for)
    return outcome


def of_saved(judge: Judge, model: Recommender) -> Outcome:
    """It stays as it is, and is shown the same histories as the others."""
    outcome = Outcome()
    outcome.evaluation = judge.evaluation(lambda _, holdout: _lists_of_model(judge, model, holdout, outcome))
    return outcome


def require_blind(judge: Judge, name: str, model: Recommender) -> None:
    """Refuse a model that may have learnt from the targets."""
    if not judge.periods:
        raise GcvqaeError(f"{name!r} is a saved model, which may know any hidden event. Judge it with --split time.")
    times, cut = model.log.times, judge.periods[0].cut
    last = model.scorer.model.end if times is None else float(np.nanmax(times))
    if last is None:
        raise GcvqaeError(f"The model {name!r} has no times, so it cannot be told whether it knows the targets.")
    if last >= cut:
        raise GcvqaeError(
            f"The model {name!r} has learnt from events up to {date_text(last)}, and the cut is {date_text(cut)}. "
            "It would know its targets. Give a later --cut."
        )


def of_given(judge: Judge, given: GivenLists) -> Outcome:
    outcome, counts = Outcome(), Counter[str]()

    def lists_for(fold: int, holdout: Holdout) -> np.ndarray:
        listed = given.rows_for(judge.log.users.take(holdout.users), judge.catalogue.ids, fold + 1)
        is_seen = has_cells(holdout.queries.histories.seen.to_scipy(), listed.rows, listed.columns)
        counts.update(users=len(listed), without=int((listed.lengths == 0).sum()))
        counts.update(entries=len(is_seen), seen=int(is_seen.sum()))
        outcome.lists.append(judge.lists(carried_lists, carrying(holdout.queries, listed))[0])
        return outcome.lists[-1]

    outcome.evaluation = judge.evaluation(lists_for)
    if counts["without"]:
        outcome.notes.append(
            f"It has no list for {counts['without']:,} of {counts['users']:,} users, who count as zero."
        )
    if counts["seen"] and not judge.limits.include_seen:
        outcome.notes.append(
            f"{counts['seen']:,} of its {counts['entries']:,} entries were items that their user had seen. "
            "Those were taken out, and --include-seen keeps them."
        )
    if judge.n_folds > 1 and given.folds is None:
        outcome.notes.append("Its lists served every fold, since they have no column fold.")
    return outcome


def _lists_of_model(judge: Judge, model: Recommender, holdout: Holdout, outcome: Outcome) -> np.ndarray:
    """And it notes them in `outcome`."""
    translator = _Translator(judge, model)
    lists, seconds = judge.lists(translator.lists, holdout.queries)
    codes = user_codes(model.scorer, translator.queries(holdout.queries).histories)
    if codes is not None:
        outcome.code_counts = np.bincount(codes.ravel(), minlength=getattr(model.options, "codes", 0))
    outcome.options, outcome.scoring_seconds = model.options.model_dump(), (outcome.scoring_seconds or 0) + seconds
    outcome.lists.append(lists)
    return lists


class _Translator:
    """Between the judge's indices and a model's own."""

    def __init__(self, judge: Judge, model: Recommender) -> None:
        self.scorer = model.scorer
        self.own_items = model.catalogue.ids.find(judge.catalogue.ids)
        self.judges_items = judge.catalogue.ids.find(model.catalogue.ids)
        self.own_users = model.log.users.find(judge.log.users)

    def lists(self, queries: Queries, k: int) -> Lists:
        lists = top_lists(self.scorer, self.queries(queries), k)
        return lists._replace(items=np.append(self.judges_items, NO_ITEM)[lists.items])

    def queries(self, queries: Queries) -> Queries:
        histories, n_items = queries.histories, len(self.judges_items)
        users = None if histories.users is None else self.own_users[histories.users]
        items = self.own_items[histories.item_indices]
        histories = replace(
            histories,
            item_indices=items,
            n_items=n_items,
            users=None if users is None or (users == UNKNOWN).any() else users,
        )
        allowed = None if queries.allowed is None else queries.allowed[self.judges_items]
        only, denied = (list(map(self._rows, lists)) for lists in (queries.only, queries.denied))
        return Queries(histories.select(items != UNKNOWN), allowed, only, denied, queries.include_seen)

    def _rows(self, rows: SparseRows) -> SparseRows:
        items = self.own_items[rows.columns]
        return SparseRows(rows.starts, items, rows.values, len(self.judges_items)).masked(items != UNKNOWN)
