"""Every stored user as the codes of their vector. A byte stands for two numbers, and a scan is a sum of look-ups."""

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import Arrays, to_numpy
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.sparse import check_indices
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.scorer import Quantisation
from gcvqae.scoring.weights import Weights
from gcvqae.support.blas import map_products
from gcvqae.support.threads import parallel_spans

_BLOCK_USERS = 4096
_MOST_SCANS = 4  # for more vectors than this, it is quicker to decode the users and multiply


def user_blocks(n_users: int) -> list[np.ndarray]:
    return np.array_split(np.arange(n_users), 1 + n_users // _BLOCK_USERS)


def user_codes(scorer: WithFallback, histories: Histories) -> np.ndarray | None:
    """Users x groups, or None for a model that does not quantise."""

    def codes_of(rows: np.ndarray) -> np.ndarray | None:
        codes = scorer.model.codes(scorer.known_part(histories.take(rows)))
        return None if codes is None else to_numpy(codes).astype(np.int16)

    blocks = [block for block in scorer.model.map_blocks(codes_of, user_blocks(len(histories))) if block is not None]
    return np.concatenate(blocks) if blocks else None


def user_index_arrays(scorer: WithFallback, quantisation: Quantisation, everyone: Histories) -> Arrays:
    codes, codebook = user_codes(scorer, everyone), quantisation.codebook
    assert codes is not None
    codes = codes.astype(_code_type(codebook))
    squares = _summed_look_ups(codes, np.tile((codebook**2).sum(1), (codes.shape[1], 1)))
    return {"codes": codes, "scales": 1 / np.sqrt(np.maximum(squares, 1e-12))}


def _code_type(codebook: np.ndarray) -> type:
    return np.uint8 if len(codebook) <= 256 else np.uint16


class UserIndex:
    def __init__(self, stored: Weights, quantisation: Quantisation, n_users: int, width: int) -> None:
        self.codebook, self.temperature = quantisation
        n_groups = width // self.codebook.shape[1]
        self.codes = stored.on_host("codes", n_users, n_groups, dtype=_code_type(self.codebook))
        check_indices(self.codes, len(self.codebook))
        self.scales = stored.on_host("scales", n_users)

    def cosines(self, vectors: np.ndarray) -> np.ndarray:
        """Unit vectors x users."""
        if len(vectors) > _MOST_SCANS:

            def against(users: np.ndarray) -> np.ndarray:
                return vectors @ self.codebook.take(self.codes[users], 0).reshape(len(users), -1).T

            dots = np.hstack(map_products(against, user_blocks(len(self.codes))))
        else:
            tables = vectors.reshape(len(vectors), self.codes.shape[1], -1) @ self.codebook.T
            dots = np.stack([_summed_look_ups(self.codes, table) for table in tables])
        dots *= self.scales
        return dots


def _summed_look_ups(codes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """For each row of codes, the sum over groups of table[group, code]."""
    step = np.abs(table).max() / np.iinfo(np.int16).max or 1
    in_steps = np.round(table / step).astype(np.int16)  # to fit the nearest cache
    sums = np.empty(len(codes), np.float32)
    parallel_spans(_look_up, (codes, in_steps, sums), len(codes), work=codes.size / 8)
    sums *= step
    return sums


@kernel
def _look_up(codes: np.ndarray, table: np.ndarray, sums: np.ndarray, first: int, last: int) -> None:
    for start in range(first, last, 4):  # four rows at a time, so that no sum waits for another
        a, b, c, d = start, min(start + 1, last - 1), min(start + 2, last - 1), min(start + 3, last - 1)
        sum_a = sum_b = sum_c = sum_d = 0
        for group in range(codes.shape[1]):
            by_code = table[group]
            sum_a += by_code[codes[a, group]]
            sum_b += by_code[codes[b, group]]
            sum_c += by_code[codes[c, group]]
            sum_d += by_code[codes[d, group]]
        sums[a], sums[b], sums[c], sums[d] = sum_a, sum_b, sum_c, sum_d
