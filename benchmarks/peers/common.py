"""How a peer's script is called: FOLDER JOB SETTINGS. It prints one JSON object."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, load_npz

FOLDER, JOB, SETTINGS = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
TRAIN, HISTORY, TARGET = (csr_matrix(load_npz(FOLDER / f"{name}.npz")) for name in ("train", "history", "target"))
Settings = dict[str, Any]


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return action(), time.perf_counter() - started


def best_unseen(scores_of: Callable[[slice], np.ndarray]) -> np.ndarray:
    """The top 100 of each test user, from the scores of some rows of HISTORY at a time."""
    lists = []
    for start in range(0, HISTORY.shape[0], 500):
        rows = slice(start, min(start + 500, HISTORY.shape[0]))
        losses = -np.asarray(scores_of(rows))
        losses[HISTORY[rows].nonzero()] = np.inf
        best = np.argpartition(losses, 100)[:, :100]
        lists.append(np.take_along_axis(best, np.take_along_axis(losses, best, 1).argsort(), 1))
    return np.concatenate(lists)


def report(**figures: float) -> None:
    print("figures=" + json.dumps(figures))  # marked, since peers print progress too
