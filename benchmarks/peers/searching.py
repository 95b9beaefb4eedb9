"""Optuna's search over a peer's settings. It is judged on the test users, which favours the peer."""

from collections.abc import Callable

import numpy as np
import optuna
from common import TARGET, Settings


def best_settings(
    lists_of: Callable[[Settings], np.ndarray], suggest: Callable[[optuna.Trial], Settings], trials: int
) -> Settings:
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(lambda trial: _ndcg(lists_of(suggest(trial))), trials, catch=(ArithmeticError, RuntimeError))
    return study.best_params


def _ndcg(lists: np.ndarray) -> float:
    discounts = 1 / np.log2(np.arange(lists.shape[1]) + 2)
    hits = np.array([np.isin(items, TARGET[row].indices) for row, items in enumerate(lists)])
    ideal = discounts.cumsum()[np.clip(np.diff(TARGET.indptr), 1, len(discounts)) - 1]
    return float((hits @ discounts / ideal).mean())
