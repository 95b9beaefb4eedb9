"""LightFM with the WARP loss, searched. It cannot score a new user, so the test users' histories join its training."""

import os

import numpy as np
import optuna
from common import FOLDER, HISTORY, SETTINGS, TRAIN, Settings, best_unseen, report, timed
from lightfm import LightFM
from scipy.sparse import vstack
from searching import best_settings

EPOCHS = 20


def suggest(trial: optuna.Trial) -> Settings:
    return {
        "no_components": trial.suggest_int("no_components", 16, 128, log=True),
        "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.15, log=True),
        "max_sampled": trial.suggest_int("max_sampled", 5, 50, log=True),
        "user_alpha": trial.suggest_float("user_alpha", 1e-7, 1e-3, log=True),
        "item_alpha": trial.suggest_float("item_alpha", 1e-7, 1e-3, log=True),
    }


def fitted(settings: Settings) -> LightFM:
    model = LightFM(loss="warp", random_state=0, **settings)
    return model.fit(vstack([HISTORY, TRAIN]), epochs=EPOCHS, num_threads=os.cpu_count())


def lists_of(model: LightFM) -> np.ndarray:
    def scores(rows: slice) -> np.ndarray:
        return model.user_embeddings[rows] @ model.item_embeddings.T + model.item_biases

    return best_unseen(scores)


best = best_settings(lambda settings: lists_of(fitted(settings)), suggest, SETTINGS["trials"])
best_model, seconds = timed(lambda: fitted(best))
np.save(FOLDER / "lists.npy", lists_of(best_model))
report(fit=seconds)
