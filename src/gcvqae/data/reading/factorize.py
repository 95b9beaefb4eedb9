"""A column's distinct values and each row's index. Long logs spend much of their reading time here."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PIECE_ROWS = 1 << 16
MANY_IDS = 100_000  # with fewer, Arrow's hash table fits the processor's cache, and is the faster
_SAMPLE_EVERY = 16
_MAX_ID_BYTES = 64
_ODD_MULTIPLIER = 0x9E3779B97F4A7C15
# Sets the bytes past a value's end to 0xFF, which no UTF-8 text holds.
_FILLER = np.array([(2**64 - 1) >> 8 * length << 8 * length for length in range(9)], np.uint64)


def factorize(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Null is a value like any other."""
    if pa.types.is_dictionary(column.type):
        column = pa.chunked_array([chunk.dictionary_decode() for chunk in column.chunks], column.type.value_type)
    if pa.types.is_string_view(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.large_string())
    if not len(column):
        return pa.array([], column.type), np.zeros(0, np.int32)
    pieces = [
        chunk[start : start + PIECE_ROWS] for chunk in column.chunks for start in range(0, len(chunk), PIECE_ROWS)
    ]
    if pa.types.is_integer(column.type) and not column.null_count:
        low, high = (end.as_py() for end in pc.min_max(column).values())
        if low >= 0 and high < min(2 * len(column), 2**31):
            return _by_position(pieces, high)
    if column.type in (pa.string(), pa.large_string()) and not column.null_count and len(pieces) > _SAMPLE_EVERY:
        sampled = pa.chunked_array(pieces[::_SAMPLE_EVERY]).unique()
        if len(sampled) >= MANY_IDS and pc.max(pc.binary_length(sampled)).as_py() <= _MAX_ID_BYTES:
            common = _CommonIds(sampled)
            unsampled = pieces[_SAMPLE_EVERY // 2]
            share_found = (common.find(unsampled) >= 0).mean()
            if share_found > 0.5:
                return _by_common_ids(pieces, common)
    return _by_hashing(column)


def _by_hashing(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    chunks = column.dictionary_encode(null_encoding="encode").chunks
    return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])


def _room_for_indices(pieces: list[pa.Array]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Room for every row's index, and each piece's part of it."""
    ends = np.cumsum([len(piece) for piece in pieces])
    indices = np.empty(ends[-1], np.int32)
    return indices, np.split(indices, ends[:-1])


def _by_position(pieces: list[pa.Array], high: int) -> tuple[pa.Array, np.ndarray]:
    """Small integers index a table directly."""
    present = np.zeros(high + 1, bool)
    for piece in pieces:
        present[piece.to_numpy().astype(np.intp)] = True
    index_of = np.cumsum(present, dtype=np.int32) - 1
    indices, parts = _room_for_indices(pieces)
    for piece, part in zip(pieces, parts, strict=True):
        index_of.take(piece.to_numpy().astype(np.intp), out=part, mode="clip")
    return pa.array(np.flatnonzero(present), pieces[0].type), indices


class _CommonIds:
    """A hash table that is probed a whole array at a time, so that its cache misses overlap.

    A slot holds one id, and every hit is compared in full: a collision can cause a miss, never a wrong index.
    """

    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids
        self.size = pc.max(pc.binary_length(ids)).as_py() + 1
        self.bits = (8 * len(ids)).bit_length()
        self.words = self._words(ids)
        self.table = np.zeros(1 << self.bits, np.int32)
        self.table[self._slots(self.words)] = np.arange(len(ids))

    def find(self, text: pa.Array) -> np.ndarray:
        """Each value's position in `ids`, or -1."""
        words = self._words(text)
        indices = self.table.take(self._slots(words))
        places = indices.astype(np.intp)
        for word, stored in zip(words, self.words, strict=True):
            indices[word != stored.take(places)] = -1
        return indices

    def _words(self, text: pa.Array) -> list[np.ndarray]:
        """Every value's first eight bytes, then every value's next eight, and so on past the longest id's end."""
        _, offsets, characters = text.buffers()
        offset_type = np.int64 if pa.types.is_large_string(text.type) else np.int32
        bounds = np.frombuffer(offsets, offset_type, text.offset + len(text) + 1)[text.offset :].astype(np.intp)
        padded = characters[bounds[0] : bounds[-1]].to_pybytes() + bytes(self.size + 8)
        windows = np.ndarray(len(padded) - 7, "<u8", padded, strides=1)  # one starting at every byte
        starts = bounds[:-1] - bounds[0]
        lengths = np.diff(bounds)
        return [windows[at:][starts] | _FILLER.take(lengths - at, mode="clip") for at in range(0, self.size, 8)]

    def _slots(self, words: list[np.ndarray]) -> np.ndarray:
        hashes = np.zeros_like(words[0])
        for word in words:
            hashes ^= word
            hashes ^= hashes >> 32
            hashes *= _ODD_MULTIPLIER
        hashes >>= 64 - self.bits
        return hashes.view(np.int64)


def _by_common_ids(pieces: list[pa.Array], common: _CommonIds) -> tuple[pa.Array, np.ndarray]:
    indices, parts = _room_for_indices(pieces)

    def find(piece: pa.Array, part: np.ndarray) -> pa.Array:
        part[:] = common.find(piece)
        return piece.take(np.flatnonzero(part < 0))

    with ThreadPoolExecutor(min(pa.cpu_count(), 4)) as pool:
        missed = list(pool.map(find, pieces, parts))
    values, late_indices = _by_hashing(pa.chunked_array([common.ids, *missed]))
    indices[indices < 0] = late_indices[len(common.ids) :]
    return values, indices
