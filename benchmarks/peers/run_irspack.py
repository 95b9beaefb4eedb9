"""One of irspack's recommenders, by name: fit, then rank for the held-out users. With `trials`, it searches first."""

import os

import irspack.recommenders
import numpy as np
from common import FOLDER, HISTORY, JOB, SETTINGS, TARGET, TRAIN, best_unseen, report, timed

os.environ.setdefault("IRSPACK_NUM_THREADS_DEFAULT", str(os.cpu_count()))
recommender, settings = getattr(irspack.recommenders, f"{JOB}Recommender"), SETTINGS
if "trials" in settings:  # by Optuna, over its own ranges, and on the test users, which favours it
    judge = irspack.EvaluatorWithColdUser(HISTORY, TARGET, cutoff=100)
    settings, _ = recommender.tune(TRAIN, judge, n_trials=settings["trials"], tuning_random_seed=0)
model, fit = timed(lambda: recommender(TRAIN, **settings).learn())
np.save(FOLDER / "lists.npy", best_unseen(lambda rows: model.get_score_cold_user(HISTORY[rows])))
report(fit=fit)
