"""One of irspack's recommenders, by name: fit, then rank for the held-out users."""

import os

import irspack.recommenders
import numpy as np
from common import FOLDER, HISTORY, JOB, SETTINGS, TRAIN, report, timed

os.environ["IRSPACK_NUM_THREADS_DEFAULT"] = str(os.cpu_count())
model, fit = timed(lambda: getattr(irspack.recommenders, f"{JOB}Recommender")(TRAIN, **SETTINGS).learn())
lists = []
for start in range(0, HISTORY.shape[0], 500):
    losses = -np.asarray(model.get_score_cold_user_remove_seen(HISTORY[start : start + 500]))
    best = np.argpartition(losses, 100)[:, :100]
    lists.append(np.take_along_axis(best, np.take_along_axis(losses, best, 1).argsort(), 1))
np.save(FOLDER / "lists.npy", np.concatenate(lists))
report(fit=fit)
