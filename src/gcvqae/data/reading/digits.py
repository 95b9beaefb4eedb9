"""Fast paths for whole numbers in text. They apply only where nothing is lost: 007 stays text."""

import numpy as np
import pyarrow as pa

_WORD = 8
_MAX_DIGITS = 2 * _WORD
_ZERO = ord("0")
# The low half of each of a word's last n bytes, which is an ASCII digit's value.
_LAST_DIGITS = np.array([0x0F0F0F0F0F0F0F0F >> 8 * (_WORD - n) << 8 * (_WORD - n) for n in range(_WORD + 1)], np.uint64)
_SMALLEST = np.array([0, 0] + [10 ** (digits - 1) for digits in range(2, _MAX_DIGITS + 1)])


def packed(text: pa.Array) -> pa.Array:
    """A text column as integers if it can be, since they are smaller and index faster."""
    _, offsets, characters = text.buffers()
    if not characters or not text[0].as_py().isdigit():
        return text
    starts = np.frombuffer(offsets, np.int32, len(text) + 1)
    lengths = np.diff(starts)
    first = np.frombuffer(characters, np.uint8).take(starts[:-1], mode="clip")
    if first.max() > ord("9") or lengths.min() == 0 or ((first <= _ZERO) & (lengths > 1)).any():
        return text
    integers = pa.int32() if lengths.max() < 10 else pa.int64()
    try:
        text[:64].cast(integers)  # a cast that fails is slow, so fail early
        return text.cast(integers)
    except pa.ArrowInvalid:
        return text


def integer_columns(data: bytes, delimiter: str, width: int, places: list[int]) -> list[pa.Array] | None:
    """Columns of a block in which every row is `width` whole numbers, or None for any other block."""
    line_end = "\r\n" if data.endswith(b"\r\n") else "\n"
    marks = (delimiter * (width - 1) + line_end).encode()  # all that a row holds besides digits
    if data[:256].translate(None, b"0123456789" + marks) or not data.endswith(b"\n"):
        return None
    padded = np.frombuffer(bytes(_MAX_DIGITS) + data, np.uint8)
    characters = padded[_MAX_DIGITS:]
    breaks = np.flatnonzero(characters - _ZERO > 9)
    if characters.take(breaks).tobytes() != marks * (len(breaks) // len(marks)):
        return None
    ends = breaks.reshape(-1, len(marks)).T.copy()
    if len(marks) > width and (ends[-1] - ends[-2] > 1).any():
        return None
    words = np.ndarray(len(padded) - _WORD + 1, "<u8", padded, strides=1)  # one starting at every byte
    columns = []
    for place in places:
        end = ends[place]
        previous_end = ends[place - 1] if place else np.append(-1, ends[-1, :-1])
        length = end - previous_end - 1
        longest = length.max()
        if length.min() == 0 or longest > _MAX_DIGITS:
            return None
        values = _eight_digits(words[_WORD:][end], length)
        if longest > _WORD:
            values += _eight_digits(words[end], length - _WORD) * 10**_WORD
        if (values < _SMALLEST.take(length)).any():
            return None
        columns.append(pa.array(values.astype(np.int32) if longest < 10 else values))
    return columns


def _eight_digits(words: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The number in the last bytes of each word: digits are joined in twos, then fours, then eights."""
    words &= _LAST_DIGITS.take(lengths, mode="clip")
    for digits, lanes in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0x00000000FFFFFFFF)):
        words *= (10**digits << 8 * digits) + 1
        words >>= 8 * digits
        words &= lanes
    return words.view(np.int64)
