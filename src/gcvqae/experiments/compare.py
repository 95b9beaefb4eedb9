"""Training models on part of a log, each as `train` would, and judging them on the rest."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import CUTOFFS, DECIDING_METRIC, Evaluation
from gcvqae.evaluation.splits import split_log
from gcvqae.experiments.comparison import Comparison
from gcvqae.experiments.outcome import Outcome
from gcvqae.fitting import fit, read_likes
from gcvqae.models import DEFAULT, Options, Popular, options_for
from gcvqae.recommender import Recommender
from gcvqae.scoring.similarity import user_codes
from gcvqae.scoring.top_lists import top_lists
from gcvqae.training.run import Run, running

DEFAULT_MODELS = (DEFAULT, "gcvqae", "sparse-ease", "wmf")


def evaluate(
    log: Any,
    model: str | Options = DEFAULT,
    *,
    split: str = "users",
    cutoffs: Sequence[int] = CUTOFFS,
    seed: int = 0,
    **settings: Any,
) -> Evaluation:
    """Split a log, train on one side, and measure on the other.

    `split` is "users", "interactions", "time", "last" or "new-items".
    `settings` are the `device`, `threads` and `progress` of `gcvqae.train`.
    """
    with running(seed, **settings) as run:
        holdout = split_log(read_likes(log), split, seed)
        return holdout.evaluate(_trained(options_for(model), holdout, run).scorer, cutoffs)


def compare(
    log: Any,
    models: Sequence[str | Options] | Mapping[str, str | Options] = DEFAULT_MODELS,
    *,
    split: str = "users",
    minutes: float | None = None,
    seed: int = 0,
    **settings: Any,
) -> Comparison:
    """Judge several models, and popularity, on one split. One model's failure does not lose the others.

    Args:
        log: A `Log`, or anything that `gcvqae.read` takes.
        models: Names or options. A dict gives them labels, to compare settings of one model.
        split: "users", "interactions", "time", "last" or "new-items".
        minutes: A cap on each model's search for its best epoch.
        seed: Decides the split and each model's training.
        settings: The `device`, `threads` and `progress` of `gcvqae.train`.
    """
    if isinstance(models, Mapping):
        chosen = {label: options_for(model) for label, model in models.items()}
    else:
        listed = [options_for(model) for model in ([models] if isinstance(models, str) else models)]
        chosen = {options.name: options for options in listed}
        if len(chosen) < len(listed):
            raise GcvqaeError("A model is listed twice. Give a dict of labels to models to compare its settings.")
    outcomes, failures = {}, {}
    with running(seed, **settings) as run:
        run.seconds = None if minutes is None else 60 * minutes
        holdout = split_log(read_likes(log), split, seed)
        outcomes[Popular.name] = _outcome(Popular(), holdout, run)
        for name, options in chosen.items():
            try:
                if name not in outcomes:
                    outcomes[name] = _outcome(options, holdout, run)
            except KeyboardInterrupt:
                run.interrupted, failures[name] = True, "Interrupted."
            except Exception as error:
                failures[name] = str(error) if isinstance(error, GcvqaeError) else f"{type(error).__name__}: {error}"
    ranked = sorted(outcomes.items(), key=lambda named: -named[1].evaluation[DECIDING_METRIC])
    return Comparison(split, holdout, dict(ranked), failures)


def _trained(options: Options, holdout: Holdout, run: Run) -> Recommender:
    if not run.interrupted:
        saved = fit(options, holdout.train, run)
    if run.interrupted:  # half a training is no fair entry
        raise KeyboardInterrupt
    return Recommender(saved, run.scoring_device)


def _outcome(options: Options, holdout: Holdout, run: Run) -> Outcome:
    model = _trained(options, holdout, run)
    top_lists(model.scorer, holdout.queries.take(np.arange(2)), 1)  # so that loading kernels does not count as scoring
    started = time.perf_counter()
    lists = top_lists(model.scorer, holdout.queries, max(CUTOFFS)).items
    seconds = time.perf_counter() - started
    codes = user_codes(model.scorer, holdout.queries.histories)
    code_counts = None if codes is None else np.bincount(codes.ravel(), minlength=getattr(options, "codes", 0))
    evaluation = holdout.judge(model.scorer, lists)
    return Outcome(model.options.model_dump(), evaluation, lists, model.report, seconds, code_counts)
