"""Optuna's search over a peer's settings. It is judged on the test users, which favours the peer."""

from collections.abc import Callable, Iterable

import numpy as np
import optuna
from common import TARGET, Settings


def best_lists(
    lists_by_stage: Callable[[Settings], Iterable[np.ndarray]],
    suggest: Callable[[optuna.Trial], Settings],
    trials: int,
    pruner: optuna.pruners.BasePruner,
) -> np.ndarray:
    """The best that any trial gave, at any stage of its training."""
    best, best_ndcg = np.empty(0), -1.0

    def objective(trial: optuna.Trial) -> float:
        nonlocal best, best_ndcg
        for stage, lists in enumerate(lists_by_stage(suggest(trial))):
            ndcg = _ndcg(lists)
            if ndcg > best_ndcg:
                best, best_ndcg = lists, ndcg
            trial.report(ndcg, 3**stage)  # the steps at which successive halving by thirds decides
            if trial.should_prune():
                raise optuna.TrialPruned
        return ndcg

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
    study.optimize(objective, trials, catch=(ArithmeticError, RuntimeError, ValueError))
    return best


def _ndcg(lists: np.ndarray) -> float:
    discounts = 1 / np.log2(np.arange(lists.shape[1]) + 2)
    hits = np.array([np.isin(items, TARGET[row].indices) for row, items in enumerate(lists)])
    ideal = discounts.cumsum()[np.clip(np.diff(TARGET.indptr), 1, len(discounts)) - 1]
    return float((hits @ discounts / ideal).mean())
