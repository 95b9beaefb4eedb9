"""Estimates of queries @ table' + bias from two bits a dimension, by Faiss's fast scan over clusters of rows."""

import math
from itertools import product
from typing import Any

import faiss
import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.clusters import closest, cluster_centres
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.threads import parallel_map
from gcvqae.kernels.top_k import NO_ITEM

HEADROOM = 1.37  # a typical vector is coded best on a scale for vectors this much longer
_SMALL = 0.3  # a coordinate is coded as plus or minus one, or this
_BIAS_DIGITS = 4  # the bias is written in base four, a digit to each extra dimension
_MOST_CLUSTERS, _SAMPLE_PER_CLUSTER = 512, 32
_FIRST_CLUSTERS, _WIDENING = 64, 4
_MOST_LATE = 0.05


class FastScan:
    def __init__(self, table: Tensor, bias: Tensor, rows: Tensor, longest: float) -> None:
        """Index these `rows` of the table, whose vectors are no longer than `longest`."""
        random, padded = torch.Generator().manual_seed(0), -(-table.shape[1] // 4) * 4  # a byte holds four dimensions
        # A random rotation makes the coordinates nearly normal, whatever they were.
        rotation = torch.linalg.qr(torch.randn(padded, table.shape[1], generator=random)).Q.T
        count = min(_MOST_CLUSTERS, round(1.25 * len(rows) ** 0.5))
        sample = rows[torch.randperm(len(rows), generator=random)[: count * _SAMPLE_PER_CLUSTER]]
        self.centres, self.lowest = cluster_centres(table[sample], count, rounds=3), float(bias.min())
        step = max(float(bias.max()) - self.lowest, 1e-6 * longest) / (4**_BIAS_DIGITS - 1)
        self.cluster_of = np.zeros(len(table), np.int16)

        def encode(block: Tensor) -> np.ndarray:
            """Each row's cluster in two bytes, its vector, and its bias."""
            vectors, codes = table.index_select(0, block), np.empty((len(block), padded // 4 + 3), np.uint8)
            self.cluster_of[block.numpy()] = clusters = closest(vectors, self.centres).numpy()
            codes[:, 1], codes[:, 0] = np.divmod(clusters, 256)
            # Where each vector's large coordinates start, so that its code is as long along it as it is itself.
            lengths = vectors.norm(dim=1)
            share = ((lengths / longest - _SMALL) / (1 - _SMALL)).clamp(1e-6, 1)
            _encode(
                (vectors @ rotation).numpy(), ((-2 * share.log() / padded).sqrt() * lengths).numpy(), codes[:, 2:-1]
            )
            codes[:, -1] = ((bias[block] - self.lowest) / step).round().numpy()
            return codes

        self.index = _index_of(np.concatenate(parallel_map(encode, rows.split(4096))), rows.numpy())
        self.rotation = rotation * longest * math.sqrt(math.pi / 2 / padded)
        self.digits = step * 4.0 ** torch.arange(_BIAS_DIGITS)

    def search(self, queries: Tensor, size: int, leading: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's `size` largest estimates, falling, and their rows. NO_ITEM pads, if there are too few.

        A query scans its nearest clusters. If many of its `leading` finds come from the farther half of those, there
        are likely more beyond, so it scans more. A table with no clusters to speak of is thus scanned whole.
        """
        coded = torch.cat([queries @ self.rotation, self.digits.expand(len(queries), -1)], 1).numpy()
        count, distances = len(self.centres), (queries @ self.centres.T).neg_().numpy()
        nearest = np.argsort(distances)
        estimates, rows = np.empty((len(queries), size), np.float32), np.empty((len(queries), size), np.int64)
        wanted, scanned = np.arange(len(queries)), _FIRST_CLUSTERS
        while len(wanted):
            clusters = np.full((len(wanted), _MOST_CLUSTERS), -1)
            clusters[:, : min(scanned, count)] = nearest[wanted, :scanned]
            estimates[wanted], rows[wanted] = self._scan(coded[wanted], size, clusters)
            half_way = distances[wanted, nearest[wanted, min(scanned, count) // 2]]
            reached = distances.take(wanted[:, None] * count + self.cluster_of.take(rows[wanted, :leading]))
            unsure = ((reached >= half_way[:, None]).mean(1) > _MOST_LATE) | (rows[wanted, -1] == NO_ITEM)
            wanted, scanned = wanted[unsure & (scanned < count)], scanned * _WIDENING
        return estimates + self.lowest, rows

    def _scan(self, coded: np.ndarray, size: int, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)  # callers share out the cores
        try:
            return self.index.search_preassigned(coded, size, clusters, None)
        finally:
            faiss.omp_set_num_threads(threads)


def _index_of(codes: np.ndarray, rows: np.ndarray) -> Any:
    pairs = 2 * (codes.shape[1] - 2)
    unused = faiss.IndexFlatIP(2 * pairs)  # we choose the clusters to scan
    plain = faiss.IndexIVFPQ(unused, unused.d, _MOST_CLUSTERS, pairs, 4, faiss.METRIC_INNER_PRODUCT)
    levels = (-1, -_SMALL, _SMALL, 1), range(4)
    grids = np.array([[(low, high) for high, low in product(four, four)] for four in levels], np.float32)
    centroids = grids.repeat([pairs - _BIAS_DIGITS // 2, _BIAS_DIGITS // 2], axis=0)
    faiss.copy_array_to_vector(centroids.ravel(), plain.pq.centroids)
    plain.is_trained, plain.by_residual = True, False
    plain.add_sa_codes(codes, rows)
    index: Any = faiss.IndexIVFPQFastScan(plain)
    index.referenced_objects, index.orig_invlists = [unused], None
    index.nprobe, index.implem = _MOST_CLUSTERS, 11  # a query at a time, nearest cluster first, into a reservoir
    return index


@kernel
def _encode(vectors: np.ndarray, bounds: np.ndarray, codes: np.ndarray) -> None:
    levels = np.empty(vectors.shape[1], np.uint8)
    for row in range(len(vectors)):
        for k in range(len(levels)):
            levels[k] = (vectors[row, k] > -bounds[row]) + (vectors[row, k] > 0) + (vectors[row, k] > bounds[row])
        for byte in range(len(levels) // 4):
            at = 4 * byte
            codes[row, byte] = levels[at] | levels[at + 1] << 2 | levels[at + 2] << 4 | levels[at + 3] << 6
