"""Random draws that no release of NumPy or PyTorch can change, from the raw words of one Mersenne Twister.

A model file that has no index gets one on loading, and its lists depend on these. They are PyTorch's for a seed.
"""

import numpy as np

_GROUP = 16


class Twister:
    def __init__(self, seed: int) -> None:
        self._state = np.random.RandomState(seed)

    def _words(self, count: int) -> np.ndarray:
        return self._state.randint(2**32, size=count, dtype=np.uint32)

    def normal(self, count: int) -> np.ndarray:
        """By Box and Muller's transform, on groups of 16. A last group that is short is drawn again in full."""
        uniform = self._uniform(count)
        whole = count - count % _GROUP
        values = np.empty(max(count, _GROUP))
        values[:whole] = _box_muller(uniform[:whole])
        if whole < count:
            values[-_GROUP:] = _box_muller(self._uniform(_GROUP))
        return values[:count]

    def sample(self, population: np.ndarray, count: int) -> np.ndarray:
        """The start of a shuffle by Fisher and Yates."""
        shuffled = population.copy()
        for place, word in enumerate(self._words(min(count, len(shuffled) - 1)).tolist()):
            other = place + word % (len(shuffled) - place)
            shuffled[place], shuffled[other] = shuffled[other], shuffled[place]
        return shuffled[:count]

    def _uniform(self, count: int) -> np.ndarray:
        return (self._words(count) % 2**24) / 2**24


def _box_muller(uniform: np.ndarray) -> np.ndarray:
    halves = uniform.reshape(-1, 2, _GROUP // 2)
    radius, angle = np.sqrt(-2 * np.log(1 - halves[:, 0])), 2 * np.pi * halves[:, 1]
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()
