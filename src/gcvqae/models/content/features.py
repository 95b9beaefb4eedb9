"""A catalogue as one sparse items x features matrix, whose rows' dot products say how alike two items are."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, hstack

from gcvqae.data.catalogue import Catalogue
from gcvqae.data.matrix import binary_matrix, column_lengths, row_lengths
from gcvqae.data.reading.attributes import Kind, folded, kind_of, numbers_in, values_in, vectors_in
from gcvqae.data.reading.table import flattened
from gcvqae.kernels.clusters import cluster_centres
from gcvqae.kernels.rowwise import with_length
from gcvqae.kernels.top_k import top_k

_TITLE_WEIGHT = 1.5
_NUMBER_WEIGHT = 0.5
_LONGEST_TEXT = 2000  # characters of a cell that are read
_BETWEEN_WORDS = r"[^\p{L}\p{N}\p{M}]+"
# Thai and Lao, Burmese, Khmer, kana, and Chinese characters.
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
_BIN_COUNTS = (4, 13)
_MOST_ANCHORS, _ITEMS_PER_ANCHOR, _ANCHORS_PER_ITEM = 2048, 4, 16
_SAMPLED_VECTORS, _BLOCK_VECTORS = 20_000, 4096


def item_features(catalogue: Catalogue) -> csr_array:
    """Unit rows, in which each column of the catalogue counts alike. An item that nothing describes has none."""
    blocks = [csr_array((len(catalogue), 0), dtype=np.float32)]
    if catalogue.titles is not None:
        blocks.append(_TITLE_WEIGHT * _of_words(catalogue.titles))
    for name, column in catalogue.attributes.items():
        kind = kind_of(name, column)
        if kind != "unused":
            blocks.append(_FEATURES_OF[kind](column))
    return _unit_rows(hstack(blocks, format="csr", dtype=np.float32))


def _of_words(column: pa.Array) -> csr_array:
    items, texts = values_in(column)
    texts = folded(pc.utf8_slice_codeunits(texts, 0, _LONGEST_TEXT))
    places, words = flattened(pc.split_pattern_regex(texts, _BETWEEN_WORDS))
    encoded = words.dictionary_encode()
    has_word = binary_matrix(items[places], encoded.indices.to_numpy(), (len(column), len(encoded.dictionary)))
    return _tf_idf(has_word @ _terms_of(encoded.dictionary))


def _terms_of(words: pa.Array) -> csr_array:
    """Words x terms. In a script that has no spaces, each pair of neighbouring characters stands for a word."""
    is_unspaced = re.compile(_UNSPACED).search
    terms = [
        [word[start : start + 2] for start in range(max(len(word) - 1, 1))]
        if is_unspaced(word)
        else [word][: len(word)]
        for word in words.to_pylist()
    ]
    places, members = flattened(pa.array(terms, pa.list_(pa.large_string())))
    return _incidence(places, members, len(words))


def _of_categories(column: pa.Array) -> csr_array:
    return _tf_idf(_incidence(*values_in(column), len(column)))


def _of_numbers(column: pa.Array) -> csr_array:
    """Coarse and fine quantiles make near numbers alike. A whole number may be a code, so it also counts as itself."""
    numbers = numbers_in(column)
    assert numbers is not None
    items = np.flatnonzero(np.isfinite(numbers))
    numbers = numbers[items]
    share_below = np.searchsorted(np.sort(numbers), numbers) / max(len(numbers), 1)
    labels = [np.floor(share_below * count) for count in _BIN_COUNTS]
    if (numbers % 1 == 0).all():
        labels.append(numbers)
    blocks = [_incidence(items, pa.array(label), len(column)) for label in labels]
    return _NUMBER_WEIGHT * _tf_idf(hstack(blocks, format="csr"))


def _of_vectors(column: pa.Array) -> csr_array:
    """Each vector's closeness to the nearest of some anchors. That is sparse, so it can be searched as words are."""
    vectors = vectors_in(column)
    assert vectors is not None
    items = np.flatnonzero(vectors.any(1))
    if len(items) < 2:
        return csr_array((len(column), 0), dtype=np.float32)
    vectors = with_length(vectors[items])
    vectors = with_length(vectors - vectors.mean(0))
    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[:_SAMPLED_VECTORS]]
    anchors = cluster_centres(sample, min(_MOST_ANCHORS, 2 + len(sample) // _ITEMS_PER_ANCHOR), rounds=2)
    count = min(_ANCHORS_PER_ITEM, len(anchors) // 2)
    blocks = np.array_split(vectors, 1 + len(vectors) // _BLOCK_VECTORS)
    nearest, cosines = map(np.concatenate, zip(*(top_k(block @ anchors.T, count + 1) for block in blocks), strict=True))
    leads = cosines[:, :-1] - cosines[:, -1:]  # over the first anchor that is left out
    cells = items.repeat(count), nearest[:, :-1].ravel()
    return _unit_rows(csr_array((leads.ravel(), cells), shape=(len(column), len(anchors))))


_FEATURES_OF: dict[Kind, Callable[[pa.Array], csr_array]] = {
    "words": _of_words,
    "categories": _of_categories,
    "number": _of_numbers,
    "vector": _of_vectors,
}


def _incidence(rows: np.ndarray, values: pa.Array, n_rows: int) -> csr_array:
    encoded = values.dictionary_encode()
    return binary_matrix(rows, encoded.indices.to_numpy(), (n_rows, len(encoded.dictionary)))


def _tf_idf(has_term: csr_array) -> csr_array:
    """A term that only one item has makes no two alike, and one that all have makes none more so."""
    n_items, counts = has_term.shape[0], column_lengths(has_term)
    kept = np.flatnonzero((counts >= 2) & (counts < n_items))
    weighted = has_term[:, kept]
    weighted.data = np.log1p(n_items / counts[kept]).astype(np.float32)[weighted.indices]
    return _unit_rows(weighted)


def _unit_rows(matrix: csr_array) -> csr_array:
    matrix.eliminate_zeros()
    matrix.data /= np.sqrt(matrix.power(2).sum(axis=1)).repeat(row_lengths(matrix))
    return matrix
