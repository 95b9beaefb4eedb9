"""Numbers as people and spreadsheets write them."""

import re
import unicodedata

import numpy as np
import pyarrow as pa

from gcvqae.data.reading.labels import encode
from gcvqae.errors import GcvqaeError

MISSING = "(?i)^(|[-?\u2013\u2014]+|n/?a|nan|nat|null|none|<na>|\\\\N|#[A-Z0/]+[!?]?)$"
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0", "inf": "", "-inf": "", "infinity": "", "-infinity": ""}
_SPELLINGS = {
    "point": (re.compile(r"[+-]?(?=\.?\d)([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?(e[+-]?\d+)?"), str.maketrans("", "", ",")),
    "comma": (
        re.compile(r"[+-]?(?=,?\d)([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?(e[+-]?\d+)?"),
        str.maketrans(",", ".", "."),
    ),
}


def plain_floats(column: pa.ChunkedArray | pa.Array) -> np.ndarray | None:
    """The column as float64 with NaN for null, if it needs no interpretation."""
    try:
        column[:64].cast(pa.float64(), safe=False)  # a cast that fails is slow, so fail early
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None


def read_numbers(
    column: pa.ChunkedArray, rows: np.ndarray, name: str, option: str | None, decimal: str | None, either_mark: bool
) -> np.ndarray:
    """float32, with NaN where missing. Only the marked rows have to make sense.

    `either_mark` says that the file may come from a place where 1.234 is over a thousand.
    """
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    marks_matter = is_text and (either_mark or decimal == "comma")
    floats = None if marks_matter else plain_floats(column)
    if floats is not None:
        return _narrowed(floats)
    labels = encode(column)
    wanted = np.unique(labels.indices[rows])
    written = labels.text().take(wanted).fill_null("").to_pylist()
    texts = [_tidy(text) for text in written]
    marks = [decimal] if decimal else list(_SPELLINGS)
    readings = {mark: [_number(text, mark) for text in texts] for mark in marks}
    best = min(readings.values(), key=lambda numbers: numbers.count(None))
    if None in best:
        bad = best.index(None)
        row_number = np.argmax(labels.indices == wanted[bad]) + 1
        way_out = f"add {option} none" if option else "take the column out"
        raise GcvqaeError(
            f"Row {row_number:,} has {written[bad][:40]!r} in the column {name!r}, "
            f"which is not a number. Correct it, or {way_out}."
        )
    if either_mark and all(None not in numbers for numbers in readings.values()):
        for text, *numbers in zip(texts, *readings.values(), strict=True):
            if text and len(set(numbers)) > 1:
                raise GcvqaeError(
                    f"{text!r} in the column {name!r} could be {numbers[0]:g} or {numbers[1]:g}. "
                    "Add --decimal point or --decimal comma."
                )
    values = np.full(len(labels.values), np.nan)
    values[wanted] = best
    return _narrowed(values)[labels.indices]


def numbers_or_none(column: pa.Array) -> np.ndarray | None:
    """float64 with NaN where missing, if every value is a number. Where a mark could be either, it is a point."""
    floats = plain_floats(column)
    if floats is not None:
        return floats
    labels = encode(pa.chunked_array([column]))
    texts = [_tidy(text) for text in labels.text().fill_null("").to_pylist()]
    for mark in _SPELLINGS:
        numbers = [_number(text, mark) for text in texts]
        if None not in numbers:
            return np.array(numbers, np.float64)[labels.indices]
    return None


def _narrowed(floats: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return floats.astype(np.float32)


def _tidy(text: str) -> str:
    """Without spaces and currency signs, with an accountant's (5) or 5- as -5, and empty if missing."""
    text = unicodedata.normalize("NFKC", text)
    text = re.sub(r"[\s'\u2019$€£¥]", "", text)
    text = text.lower().replace("\u2212", "-")
    if re.match(MISSING, text):
        return ""
    return re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", _WORDS.get(text, text))


def _number(text: str, mark: str) -> float | None:
    if not text:
        return np.nan
    pattern, to_python = _SPELLINGS[mark]
    return float(text.translate(to_python)) if pattern.fullmatch(text) else None
