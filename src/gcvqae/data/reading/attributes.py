"""What each column of a catalogue holds: words, categories, a number or a vector. No schema is needed."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.reading.numbers import numbers_or_none
from gcvqae.data.reading.table import flattened, is_list
from gcvqae.data.reading.times import read_times
from gcvqae.errors import GcvqaeError

Kind = Literal["words", "categories", "number", "vector", "unused"]
_SAMPLED_CELLS = 1000
_MOST_WORDS_IN_A_CATEGORY = 4
_SHORTEST_VECTOR = 4
_NAME_OF_A_CODE = re.compile(r"(?i:(^|[\W_])(id|code|sku|key))s?$|[a-z]I[dD]s?$")
_BETWEEN_NUMBERS = r"[\s,;|]+"


def kind_of(name: str, column: pa.Array) -> Kind:
    filled = column.drop_null()
    if not len(filled) or not _is_readable(column.type):
        return "unused"
    sample = filled.take(np.arange(0, len(filled), 1 + len(filled) // _SAMPLED_CELLS))
    if vectors_in(sample) is not None and vectors_in(filled) is not None:
        return "vector"
    if is_code(name) or pa.types.is_boolean(column.type):
        return "categories"
    if numbers_in(sample) is not None and numbers_in(filled) is not None:
        return "number"
    _, values = values_in(sample)
    mean_words = pc.mean(pc.list_value_length(pc.utf8_split_whitespace(values))).as_py() or 0
    are_mostly_distinct = len(values.unique()) > 0.9 * len(values)
    return "words" if mean_words > _MOST_WORDS_IN_A_CATEGORY or are_mostly_distinct else "categories"


def is_code(name: str) -> bool:
    """Whether a column's name says that its numbers are labels, so that 007 is not 7 and 8 is no nearer than 80."""
    return bool(_NAME_OF_A_CODE.search(name))


def folded(texts: pa.Array) -> pa.Array:
    """As values are compared: in lower case, with no padding, and with one spelling for each character."""
    return pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")))


def values_in(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Every value, folded, and the item of each. A cell may hold a list, or several values with | between them."""
    if not is_list(column.type):
        column = pc.split_pattern(column.cast(pa.large_string()), "|")
    items, values = flattened(column)
    values = folded(values.cast(pa.large_string()))
    is_value = pc.greater(pc.binary_length(values), 0).fill_null(False)
    return items[is_value.to_numpy(zero_copy_only=False)], values.filter(is_value)


def numbers_in(column: pa.Array) -> np.ndarray | None:
    """float64 with NaN for a blank, or None if the column holds something else. Dates count in seconds."""
    if pa.types.is_nested(column.type):
        return None
    try:
        numbers = None if pa.types.is_temporal(column.type) else numbers_or_none(column)
        if numbers is not None:
            return numbers
        times = read_times(pa.chunked_array([column]), np.ones(len(column), bool), "", None)
    except GcvqaeError, pa.ArrowException:
        return None
    return None if np.isnan(times).all() else times


def vectors_in(column: pa.Array) -> np.ndarray | None:
    """Items x dimensions with zeros for a blank, or None unless every cell holds as many fractions as the others."""
    if pa.types.is_large_string(column.type) or pa.types.is_string(column.type):
        column = pc.split_pattern_regex(pc.utf8_trim(column, "[]{}() \t\r\n"), _BETWEEN_NUMBERS)
    if not is_list(column.type):
        return None
    sizes = pc.list_value_length(column).drop_null().unique().to_pylist()
    if len(sizes) != 1 or sizes[0] < _SHORTEST_VECTOR:
        return None
    try:
        numbers = column.flatten().cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        return None
    numbers = np.nan_to_num(numbers, posinf=0, neginf=0)
    if not pa.types.is_floating(column.type.value_type) and (numbers % 1 == 0).all():
        return None  # these are the ids of several categories
    vectors = np.zeros((len(column), sizes[0]), np.float32)
    vectors[column.is_valid().to_numpy(zero_copy_only=False)] = numbers.reshape(-1, sizes[0])
    return vectors


def _is_readable(kind: pa.DataType) -> bool:
    member = kind.value_type if is_list(kind) else kind
    is_bytes = pa.types.is_binary(member) or pa.types.is_large_binary(member) or pa.types.is_fixed_size_binary(member)
    return not (is_bytes or pa.types.is_nested(member))
