"""A logistic regression on those features, taught on the log's own future."""

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.data.log import Log
from gcvqae.data.order import Order, ages
from gcvqae.kernels.arrays import Arrays
from gcvqae.scoring.audience.features import AGE_STEPS, EXPECTED, N_FEATURES, Population, population_arrays

_WINDOW_STEPS, _N_WINDOWS = AGE_STEPS // 12, 4
_SAMPLED_EVENTS, _ITEMS_PER_WINDOW, _OTHERS_PER_ITEM = 500_000, 48, 300
_RIDGE, _NEWTON_STEPS = 2.0, 12


def audience_arrays(log: Log) -> Arrays:
    histories, is_goal = log.histories, log.are_goals()
    is_sampled = np.arange(len(histories)) % (1 + len(log) // _SAMPLED_EVENTS) == 0
    events = np.flatnonzero(is_sampled[log.user_indices])
    if log.order == "none":  # the events that stand for the future are then drawn at random
        event_ages, sample_ages = np.zeros(len(log), np.uint8), _in_steps(_scattered(events))
    else:
        event_ages = _in_steps(ages(histories, log.order))
        sample_ages = event_ages[events]
    sample = histories.take(np.flatnonzero(is_sampled))
    windows = [
        _examples(sample, log.order, sample_ages, is_goal[events], _WINDOW_STEPS * window)
        for window in range(1, _N_WINDOWS + 1)
    ]
    weights = _fitted(*map(np.concatenate, zip(*windows, strict=True)))
    return population_arrays(histories, log.order, event_ages, is_goal) | {"weights": weights}


def chances(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The last weight is the intercept."""
    return np.exp(-np.logaddexp(0, -(features @ weights[:-1] + weights[-1])))


def _in_steps(shares: np.ndarray) -> np.ndarray:
    return (shares * AGE_STEPS).astype(np.uint8)


def _scattered(places: np.ndarray) -> np.ndarray:
    """Evenly from 0 to 1, within any run of them too."""
    return places * (5**0.5 - 1) / 2 % 1


def _examples(
    histories: Histories, order: Order, event_ages: np.ndarray, is_goal: np.ndarray, cut: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features at a cut, whether the user took the item in the next window, and how many each stands for."""
    is_past = event_ages >= cut
    is_target = is_goal & ~is_past & (event_ages >= cut - _WINDOW_STEPS)
    past = histories.select(is_past)
    past_ages = (event_ages[is_past] - cut) * np.uint8(order != "none")
    arrays = population_arrays(past, order, past_ages, is_goal[is_past])
    population = Population(past, past.event_rows, is_goal[is_past], arrays)
    known = np.flatnonzero(past.lengths)
    target_users, target_items = histories.event_rows[is_target], histories.item_indices[is_target]
    found = [(np.empty((0, N_FEATURES), np.float32), np.empty(0, bool), np.empty(0))]
    for turn, item in enumerate(_items_by_sales(past.item_indices[is_goal[is_past]])):
        events = population.events_on(item)
        takes, counts_for = np.zeros(len(past), bool), np.zeros(len(past))
        takes[target_users[target_items == item]] = True
        has_seen = np.isin(known, events.users, kind="table")
        for group in (known[~has_seen], known[has_seen]):
            step = 1 + len(group) // _OTHERS_PER_ITEM
            counts_for[group[turn % step :: step]] = step
        counts_for[known[takes[known]]] = 1
        is_drawn = counts_for > 0
        found.append((population.features(item, events, events.users, is_drawn), takes[is_drawn], counts_for[is_drawn]))
    features, took, counts = map(np.concatenate, zip(*found, strict=True))
    return features, took, counts


def _items_by_sales(goals: np.ndarray) -> list[int]:
    """A sample in which an item's chance follows the square of its sales, as requests for an audience may."""
    shares = np.cumsum(np.bincount(goals) ** 2.0)
    marks = (np.arange(_ITEMS_PER_WINDOW) + 0.5) / _ITEMS_PER_WINDOW
    return np.unique(shares.searchsorted(marks * shares[-1])).tolist() if len(goals) else []


def _fitted(features: np.ndarray, took: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """By Newton's method. With few examples the weights stay near a prior, which ranks by the expected count."""
    inputs = np.hstack([features, np.ones((len(features), 1))])
    prior = np.zeros(N_FEATURES + 1)
    prior[EXPECTED], prior[-1] = 1, -2

    def loss(weights: np.ndarray) -> float:
        logits = inputs @ weights
        return float(counts @ (np.logaddexp(0, logits) - took * logits) + _RIDGE / 2 * ((weights - prior) ** 2).sum())

    weights, least = prior, loss(prior)
    for _ in range(_NEWTON_STEPS):
        predicted = chances(inputs[:, :-1], weights)
        gradient = inputs.T @ (counts * (predicted - took)) + _RIDGE * (weights - prior)
        curvature = (inputs.T * (counts * predicted * (1 - predicted))) @ inputs + _RIDGE * np.eye(len(prior))
        step = np.linalg.solve(curvature, gradient)
        if step @ gradient < 0.1:
            break
        while (after := loss(weights - step)) > least:  # a whole step can overshoot
            step /= 2
        weights, least = weights - step, after
    return weights.astype(np.float32)
