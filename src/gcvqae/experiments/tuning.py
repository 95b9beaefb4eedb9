"""Searching a model's options with Optuna."""

import hashlib
import math
import time
from collections.abc import Callable
from typing import Any

from gcvqae.data.log import Log
from gcvqae.errors import GcvqaeError, require
from gcvqae.evaluation.metrics import DECIDING_METRIC
from gcvqae.evaluation.splits import MIN_USERS_TO_VALIDATE
from gcvqae.experiments.entrants import of_options
from gcvqae.experiments.judge import Judge, Split
from gcvqae.experiments.study_file import study_storage
from gcvqae.fitting.fit import read_likes, trainer_for, validated
from gcvqae.fitting.train import train
from gcvqae.io.files import NOWHERE, FilePath
from gcvqae.io.saved_model import digest_of_all
from gcvqae.io.text import say
from gcvqae.models import DEFAULT, Options, options_for
from gcvqae.recommender import Recommender
from gcvqae.scoring.filters import Limits
from gcvqae.support.settings import Search
from gcvqae.support.version import VERSION
from gcvqae.training.progress import Callback, Observer, logger
from gcvqae.training.run import Run, running

DEFAULT_TRIALS = 20
Quality = Callable[[Options, Run], float]


class _Pruning(Observer):
    """Ends a trial whose learning curve is under the others', or that outlasts the budget."""

    def __init__(self, trial: Any, deadline: float, callback: Callback | None) -> None:
        super().__init__(callback)
        self.trial, self.search_ends = trial, deadline
        self.last_epoch = 0

    def record(self, figures: dict[str, float]) -> None:
        super().record(figures)
        if DECIDING_METRIC in figures and figures["epoch"] > self.last_epoch:  # a later fold starts from 1 again
            self.last_epoch = int(figures["epoch"])
            self.trial.report(figures[DECIDING_METRIC], self.last_epoch)
            if self.trial.should_prune() or time.monotonic() > self.search_ends:
                raise require("optuna", "tune").TrialPruned


def tune(
    log: Any,
    model: str | Options = DEFAULT,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    study: FilePath | None = None,
    split: str = "users",
    cut: Any = None,
    horizon: Any = None,
    folds: int = 1,
    include_seen: bool = False,
    allow: Any = None,
    deny: Any = None,
    only: Any = None,
    except_: Any = None,
    max_per: Any = None,
    seed: int = 0,
    **settings: Any,
) -> Recommender:
    """Search a model's options by validation NDCG@100, then train the best on every row.

    The first trial is the defaults. The result's `report.tuned` has the options to train with again. The arguments
    that shape a split, and the filters and rules, are those of `gcvqae.evaluate`.

    Args:
        log: A `Log`, or anything that `gcvqae.read` takes.
        model: A name, or options. Those that are set stay fixed.
        trials: How many in all, those of a resumed study included. The default is 20 unless `minutes` is given.
        minutes: How long this call may search. The first trial always ends.
        study: A file that keeps the trials, so that the same call resumes.
        split: How trials are judged: "users" is the validation of `train`. The others are those of `evaluate`.
        seed: Decides the split, the search and the training.
        settings: The `device`, `threads`, `progress` and `callback` of `gcvqae.train`.
    """
    optuna = require("optuna", "tune")
    fixed = options_for(model)
    log = read_likes(log).grouped()
    resolved = fixed.resolved(log.without_cold_items())
    settled = fixed.model_fields_set | resolved.unused()
    space = {name: search for name, search in fixed.search_space().items() if name not in settled}
    limits = Limits(allow, deny, only, except_, max_per, include_seen)
    quality_of, judging = _judging(log, resolved, Split(split, cut, horizon, folds, seed), limits)
    if not space:
        wanted: float = 1
    elif trials:
        wanted = trials
    else:
        wanted = DEFAULT_TRIALS if minutes is None else math.inf
    deadline = time.monotonic() + (math.inf if minutes is None else 60 * minutes)
    # The options alone do not say which were set: one that is set to its default is not searched.
    problem = f"{VERSION} {fixed!r} {space} {judging} {seed}"
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with running(seed, **settings) as run, study_storage(study, NOWHERE.including(log)) as storage:
            search = _open_study(optuna, storage, log, problem, seed)
            progress = settings.get("progress", False)
            _search(optuna, search, fixed, space, quality_of, run, wanted, deadline, progress)
            best = search.best_trial.user_attrs["options"]
    finally:
        optuna.logging.set_verbosity(verbosity)
    tuned = train(log, fixed.replace(**best), seed=seed, **settings)
    tuned.report.tuned = fixed.model_dump(exclude_unset=True) | best
    return tuned


def _open_study(optuna: Any, storage: Any, log: Log, problem: str, seed: int) -> Any:
    """A study is named after its data and fixed options, so that trials of another problem are never mixed in."""
    digest = hashlib.sha256(f"{problem} {digest_of_all(log)}".encode())
    pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=4)
    study = optuna.create_study(
        storage=storage, study_name=digest.hexdigest(), direction="maximize", pruner=pruner, load_if_exists=True
    )
    # A resumed search must not draw its first trials over again.
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=6, seed=(seed + len(study.trials)) % 2**32)
    return study


def _suggest(trial: Any, name: str, search: Search) -> Any:
    if search.choices:
        return trial.suggest_categorical(name, search.choices)
    value = trial.suggest_float(name, search.low, search.high, log=search.log)
    return float(f"{value:.3g}")


def _judging(log: Log, resolved: Options, split: Split, limits: Limits) -> tuple[Quality, str]:
    """How good some options are, and a name for that way to judge."""
    if split.name != "users":
        judge = Judge(log, split, limits)
        return lambda options, run: of_options(judge, options, run).evaluation[DECIDING_METRIC], judge.digest()
    if split != Split(seed=split.seed) or any(limit is not None and limit is not False for limit in limits):
        raise GcvqaeError("In tune, a cut, folds, filters and rules go with another split, such as --split time.")
    trainer = resolved.build_trainer(Run(split.seed))
    learnt = trainer.part_of_log(log)
    holdout = trainer.validation_for(learnt)
    if holdout is None:
        raise GcvqaeError(f"Tuning takes at least {MIN_USERS_TO_VALIDATE} users who like two or more items.")
    return lambda options, run: validated(trainer_for(options, learnt, run), holdout)[1][DECIDING_METRIC], split.name


def _search(
    optuna: Any,
    study: Any,
    fixed: Options,
    space: dict[str, Search],
    quality_of: Quality,
    run: Run,
    wanted: float,
    deadline: float,
    progress: bool,
) -> None:
    states = optuna.trial.TrialState
    while True:
        ended = len(study.get_trials(deepcopy=False, states=[states.COMPLETE, states.PRUNED]))
        has_result = bool(study.get_trials(deepcopy=False, states=[states.COMPLETE]))
        if has_result and (ended >= wanted or time.monotonic() > deadline or run.interrupted):
            return
        trial = study.ask()
        values = {name: _suggest(trial, name, search) for name, search in space.items()} if has_result else {}
        trial.set_user_attr("options", values)
        run.observer = _Pruning(trial, deadline if has_result else math.inf, run.observer.callback)
        try:
            quality = quality_of(fixed.replace(**values), run)
            if run.interrupted:
                raise KeyboardInterrupt
            study.tell(trial, quality)
            result = f"{DECIDING_METRIC} {quality:.4f} (best {study.best_value:.4f})"
        except (optuna.TrialPruned, GcvqaeError, KeyboardInterrupt) as error:
            run.interrupted = isinstance(error, KeyboardInterrupt)
            study.tell(trial, state=states.FAIL if run.interrupted else states.PRUNED)
            if not has_result:
                raise
            result = "interrupted" if run.interrupted else str(error) or "pruned"
        shown = " ".join(f"{name}={value}" for name, value in values.items()) or "defaults"
        logger.info("Trial %d: %s; %s", ended + 1, result, shown)
        if progress:
            say(f"Trial {ended + 1}: {result}; {shown}")
