"""Intervals, and paired tests between models that were judged on the same users."""

from collections.abc import Mapping

import numpy as np
from scipy.special import stdtr, stdtrit

from gcvqae.evaluation.metrics import standard_error

LEVEL = 0.05


def interval(values: np.ndarray) -> tuple[float, float]:
    """Student's 95% interval for the mean."""
    degrees_of_freedom = max(len(values) - 1, 1)
    half = stdtrit(degrees_of_freedom, 1 - LEVEL / 2) * standard_error(values)
    return float(values.mean() - half), float(values.mean() + half)


def paired_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Of the two-sided paired t-test."""
    differences = first - second
    if len(differences) < 2 or not differences.any():
        return 1.0
    error = standard_error(differences)
    if not error:
        return 0.0
    t = abs(differences.mean()) / error
    return float(2 * stdtr(len(differences) - 1, -t))


def holm[Key](p_values: Mapping[Key, float]) -> dict[Key, float]:
    """Corrected so that the chance of any false finding among them stays under the level."""
    corrected = {}
    highest = 0.0
    for place, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        n_left = len(p_values) - place
        highest = max(highest, n_left * p_values[name])
        corrected[name] = min(1.0, highest)
    return corrected
