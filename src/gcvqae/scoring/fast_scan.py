"""Estimates of queries @ table' + bias from two bits a dimension, by Faiss's fast scan over clusters of rows."""

import math
from itertools import product
from typing import Any

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM, Arrays
from gcvqae.kernels.clusters import closest, cluster_centres
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.rowwise import row_norms
from gcvqae.kernels.twister import Twister
from gcvqae.scoring.weights import Weights
from gcvqae.support.blas import map_products
from gcvqae.support.forks import built_once

HEADROOM = 1.37  # a typical vector is coded best on a scale for vectors this much longer
_SMALL = 0.3  # a coordinate is coded as plus or minus one, or this
_BIAS_DIGITS = 4  # the bias is written in base four, a digit to each extra dimension
_MOST_CLUSTERS, _SAMPLE_PER_CLUSTER = 512, 32
_FIRST_CLUSTERS, _WIDENING = 64, 4
_MOST_LATE = 0.05
_BLOCK_ROWS = 4096


def _padded(width: int) -> int:
    """A byte holds four dimensions."""
    return -(-width // 4) * 4


def scan_arrays(table: np.ndarray, scales: np.ndarray, bias: np.ndarray, rows: np.ndarray, longest: float) -> Arrays:
    """Code these `rows` of the table. Times their `scales`, their vectors are no longer than `longest`."""
    random, padded = Twister(0), _padded(table.shape[1])
    # A random rotation makes the coordinates nearly normal, whatever they were.
    gaussian = random.normal(padded * table.shape[1]).reshape(padded, -1)
    rotation = np.linalg.qr(gaussian).Q.T.astype(np.float32, order="C")
    n_clusters = min(_MOST_CLUSTERS, len(rows), round(1.25 * len(rows) ** 0.5))
    sample = random.sample(rows, n_clusters * _SAMPLE_PER_CLUSTER)
    centres = cluster_centres(table[sample] * scales[sample, None], n_clusters, rounds=3)
    lowest = float(bias.min())
    bias_step = max(float(bias.max()) - lowest, 1e-6 * longest) / (4**_BIAS_DIGITS - 1)

    def encode(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors = table[block] * scales[block, None]
        lengths = row_norms(vectors)
        # Where each vector's large coordinates start, so that its code is as long along it as it is itself.
        large_share = np.clip((lengths / longest - _SMALL) / (1 - _SMALL), 1e-6, 1)
        bounds = np.sqrt(-2 * np.log(large_share) / padded) * lengths
        packed = np.empty((len(block), padded // 4 + 1), np.uint8)
        _pack(vectors @ rotation, bounds, packed)
        packed[:, -1] = np.round((bias[block] - lowest) / bias_step)
        return closest(vectors, centres).astype(np.int32), packed

    encoded = map_products(encode, np.array_split(rows, -(-len(rows) // _BLOCK_ROWS)))
    return {
        "rows": rows.astype(np.int32),
        "clusters": np.concatenate([clusters for clusters, _ in encoded]),
        "packed": np.concatenate([packed for _, packed in encoded]),
        "centres": centres,
        "rotation": rotation * np.float32(longest * math.sqrt(math.pi / 2 / padded)),
        "bias_digits": (bias_step * 4.0 ** np.arange(_BIAS_DIGITS)).astype(np.float32),
        "lowest_bias": np.array(lowest, np.float32),
    }


class FastScan:
    def __init__(self, stored: Weights, n_rows: int, width: int) -> None:
        self.centres = stored.on_host("centres", None, width)
        self.rows = stored.indices("rows", n_rows)
        self.clusters = stored.indices("clusters", min(len(self.centres), _MOST_CLUSTERS))
        self.packed = stored.on_host("packed", len(self.rows), _padded(width) // 4 + 1, dtype=np.uint8)
        self.rotation = stored.on_host("rotation", width, _padded(width))
        self.bias_digits = stored.on_host("bias_digits", _BIAS_DIGITS)
        self.lowest_bias = float(stored.on_host("lowest_bias"))
        if not 0 < len(self.rows) == len(self.clusters) or len(self.centres) > _MOST_CLUSTERS:
            raise ValueError("its index does not fit together")
        self.cluster_of = np.zeros(n_rows, np.int16)
        self.cluster_of[self.rows] = self.clusters

    def search(self, queries: np.ndarray, size: int, leading: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's rows with the `size` largest estimates, and those estimates, falling. NO_ITEM pads.

        A query scans its nearest clusters. If many of its `leading` finds come from the farther half of those, there
        are likely more beyond, so it scans more. A table with no clusters to speak of is thus scanned whole.
        """
        coded = np.empty((len(queries), self.rotation.shape[1] + _BIAS_DIGITS), np.float32)
        coded[:, :-_BIAS_DIGITS] = queries @ self.rotation
        coded[:, -_BIAS_DIGITS:] = self.bias_digits
        nearest = (-queries @ self.centres.T).argsort()
        rows, estimates = self._search_clusters(coded, nearest, _FIRST_CLUSTERS, size, leading)
        return rows, estimates + self.lowest_bias

    def _search_clusters(
        self, coded: np.ndarray, nearest: np.ndarray, n_scanned: int, size: int, leading: int
    ) -> tuple[np.ndarray, np.ndarray]:
        estimates, rows = self._scan(coded, size, nearest[:, :n_scanned])
        if n_scanned < len(self.centres):
            unsure = _unsure_queries(rows, leading, self.cluster_of, nearest, n_scanned)
            if len(unsure):
                wider = self._search_clusters(coded[unsure], nearest[unsure], n_scanned * _WIDENING, size, leading)
                rows[unsure], estimates[unsure] = wider
        return rows, estimates

    def _scan(self, coded: np.ndarray, size: int, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        import faiss

        probed = np.full((len(coded), _MOST_CLUSTERS), -1)
        probed[:, : clusters.shape[1]] = clusters
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)  # callers share out the cores
        try:
            return self._faiss_index.search_preassigned(coded, size, probed, None)
        finally:
            faiss.omp_set_num_threads(threads)

    @built_once
    def _faiss_index(self) -> Any:
        """The stored codes in Faiss's layout. Its own file form is not used, since reading that checks no bounds."""
        import faiss

        n_pairs = 2 * self.packed.shape[1]
        unused = faiss.IndexFlatIP(2 * n_pairs)  # we choose the clusters to scan
        plain = faiss.IndexIVFPQ(unused, unused.d, _MOST_CLUSTERS, n_pairs, 4, faiss.METRIC_INNER_PRODUCT)
        levels = (-1, -_SMALL, _SMALL, 1), range(4)
        grids = np.array([[(low, high) for high, low in product(four, four)] for four in levels], np.float32)
        centroids = grids.repeat([n_pairs - _BIAS_DIGITS // 2, _BIAS_DIGITS // 2], axis=0)
        faiss.copy_array_to_vector(centroids.ravel(), plain.pq.centroids)
        plain.is_trained, plain.by_residual = True, False
        cluster_bytes = self.clusters.astype("<u2").view(np.uint8).reshape(-1, 2)
        plain.add_sa_codes(np.hstack([cluster_bytes, self.packed]), self.rows.astype(np.int64))
        index: Any = faiss.IndexIVFPQFastScan(plain)
        index.referenced_objects, index.orig_invlists = [unused], None
        index.nprobe, index.implem = _MOST_CLUSTERS, 11  # a query at a time, nearest cluster first, into a reservoir
        return index


@kernel
def _unsure_queries(
    rows: np.ndarray, leading: int, cluster_of: np.ndarray, nearest: np.ndarray, n_scanned: int
) -> np.ndarray:
    unsure, n_unsure = np.empty(len(rows), np.int64), 0
    is_far = np.empty(nearest.shape[1], np.bool_)
    for query in range(len(rows)):
        for place in range(nearest.shape[1]):
            is_far[nearest[query, place]] = place >= n_scanned // 2
        n_late = 0
        for place in range(leading):
            n_late += is_far[cluster_of[rows[query, place]]]
        if n_late > _MOST_LATE * leading or rows[query, -1] == NO_ITEM:
            unsure[n_unsure] = query
            n_unsure += 1
    return unsure[:n_unsure]


@kernel
def _pack(vectors: np.ndarray, bounds: np.ndarray, packed: np.ndarray) -> None:
    levels = np.empty(vectors.shape[1], np.uint8)
    for row in range(len(vectors)):
        for k in range(len(levels)):
            levels[k] = (vectors[row, k] > -bounds[row]) + (vectors[row, k] > 0) + (vectors[row, k] > bounds[row])
        for byte in range(len(levels) // 4):
            at = 4 * byte
            packed[row, byte] = levels[at] | levels[at + 1] << 2 | levels[at + 2] << 4 | levels[at + 3] << 6
