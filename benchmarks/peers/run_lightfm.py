"""LightFM with the WARP loss. It cannot score a new user, so the test users' histories join its training."""

import os
from collections.abc import Iterator

import numpy as np
import optuna
from common import FOLDER, HISTORY, JOB, SETTINGS, TRAIN, Settings, best_unseen, report, timed
from lightfm import LightFM
from scipy.sparse import csr_matrix, load_npz, vstack
from searching import best_lists

STAGES = 2, 4, 14  # epochs; a third of a search's trials go on after each


def suggest(trial: optuna.Trial) -> Settings:
    return {
        "no_components": trial.suggest_int("no_components", 16, 128, log=True),
        "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.15, log=True),
        "max_sampled": trial.suggest_int("max_sampled", 5, 50, log=True),
        "user_alpha": trial.suggest_float("user_alpha", 1e-7, 1e-3, log=True),
        "item_alpha": trial.suggest_float("item_alpha", 1e-7, 1e-3, log=True),
    }


def lists_by_stage(settings: Settings) -> Iterator[np.ndarray]:
    model, likes = LightFM(loss="warp", random_state=0, **settings), vstack([HISTORY, TRAIN])
    for epochs in STAGES:
        model.fit_partial(likes, epochs=epochs, num_threads=os.cpu_count())
        yield best_unseen(lambda rows: model.user_embeddings[rows] @ model.item_embeddings.T + model.item_biases)


def search() -> None:
    halving = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    np.save(FOLDER / "lists.npy", best_lists(lists_by_stage, suggest, SETTINGS["trials"], halving))
    report()


def new_items() -> None:
    """An item is the sum of its features' vectors. Every user gets the best ten of the items that nobody likes."""
    likes, features = (csr_matrix(load_npz(FOLDER / f"{name}.npz")) for name in ("likes", "features"))
    is_new = likes.getnnz(0) == 0
    model = LightFM(loss="warp", random_state=0, **SETTINGS)
    # New items stay out of the training, where they would only ever be negatives.
    fitting = {"item_features": features[~is_new], "epochs": sum(STAGES), "num_threads": os.cpu_count()}
    _, seconds = timed(lambda: model.fit(likes[:, ~is_new], **fitting))
    biases, vectors = model.get_item_representations(features[is_new])
    blocks = np.array_split(model.user_embeddings, 50)
    places = np.concatenate([np.argsort(-(users @ vectors.T + biases))[:, :10] for users in blocks])
    np.save(FOLDER / "new_item_lists.npy", np.flatnonzero(is_new)[places])
    report(fit=seconds)


{"search": search, "new-items": new_items}[JOB]()
