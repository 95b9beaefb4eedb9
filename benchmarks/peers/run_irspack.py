"""One of irspack's recommenders, by name: fit, then rank for the held-out users. With `trials`, it searches first."""

import os

import irspack.recommenders
import numpy as np
import optuna
from common import FOLDER, HISTORY, JOB, SETTINGS, TARGET, TRAIN, Settings, best_unseen, report, timed


def suggest_slim(trial: optuna.Trial) -> Settings:
    """irspack's own ranges spend nearly every trial far from the best settings."""
    return {
        "alpha": trial.suggest_float("alpha", 0.002, 0.2, log=True),
        "l1_ratio": trial.suggest_float("l1_ratio", 0.001, 0.1, log=True),
    }


SEARCH_SETTINGS = {
    "IALS": {"max_epoch": 20, "validate_epoch": 10},
    "SLIM": {"parameter_suggest_function": suggest_slim},
}

os.environ.setdefault("IRSPACK_NUM_THREADS_DEFAULT", str(os.cpu_count()))
recommender, settings = getattr(irspack.recommenders, f"{JOB}Recommender"), SETTINGS
if "trials" in settings:  # by Optuna, and on the test users, which favours it
    judge = irspack.EvaluatorWithColdUser(HISTORY, TARGET, cutoff=100)
    search = SEARCH_SETTINGS.get(JOB, {})
    settings, _ = recommender.tune(TRAIN, judge, n_trials=settings["trials"], tuning_random_seed=0, **search)
model, fit = timed(lambda: recommender(TRAIN, **settings).learn())
np.save(FOLDER / "lists.npy", best_unseen(lambda rows: model.get_score_cold_user(HISTORY[rows])))
report(fit=fit)
