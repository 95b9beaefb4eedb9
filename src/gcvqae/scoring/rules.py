"""Rules on the catalogue's columns: which items may be listed, and how many that share a value."""

import operator
import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gcvqae.data.catalogue import Catalogue
from gcvqae.data.ids import text_array
from gcvqae.errors import GcvqaeError, RuleError
from gcvqae.kernels.sparse import SparseRows, starts_of
from gcvqae.scoring.caps import Caps

MAX_RULES, MAX_RULE_LENGTH = 100, 1000
RULE_START = "([^=!<>]+)(!=|<=|>=|==?|<|>)"
CAP = "([^=!<>]+)= *([1-9][0-9]{0,8})"
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_REMEMBERED_MASKS = 32


class Passing(NamedTuple):
    allowed: np.ndarray  # a mask over the catalogue, which must not be changed
    notes: tuple[str, ...]  # on values that no item has, which may be mistakes


def rule_texts(rules: Any) -> tuple[str, ...]:
    """From one rule, several, or a dict of columns to values."""
    if isinstance(rules, Mapping):
        several = {
            column: value if isinstance(value, list | tuple | set) else [value] for column, value in rules.items()
        }
        rules = [f"{column}={'|'.join(map(str, values))}" for column, values in several.items()]
    texts = () if rules is None else tuple(rules) if isinstance(rules, list | tuple | set) else (rules,)
    if not all(isinstance(text, str) for text in texts):
        raise RuleError("A rule is text, such as genres=Horror or price<20.")
    if len(texts) > MAX_RULES or any(len(text) > MAX_RULE_LENGTH for text in texts):
        raise RuleError(f"There may be {MAX_RULES} rules of a kind, each of up to {MAX_RULE_LENGTH:,} characters.")
    return texts


class _Column:
    """Read when a rule first names it."""

    def __init__(self, name: str, cells: pa.Array) -> None:
        self.name, self.cells = name, cells

    @cached_property
    def values(self) -> tuple[SparseRows, pa.Array]:
        """Items x the distinct values, and those values."""
        from gcvqae.data.reading.attributes import values_in

        try:
            items, values = values_in(self.cells)
        except pa.ArrowException:
            raise GcvqaeError(f"The column {self.name!r} holds records or bytes, which no rule can read.") from None
        encoded = values.dictionary_encode()
        width = max(len(encoded.dictionary), 1)
        items, places = np.divmod(np.unique(items * width + encoded.indices.to_numpy()), width)
        starts = starts_of(np.bincount(items, minlength=len(self.cells)))
        return SparseRows.of_ones(starts, places.astype(np.int32), width), encoded.dictionary

    @cached_property
    def numbers(self) -> np.ndarray | None:
        from gcvqae.data.reading.attributes import is_code, numbers_in

        return None if is_code(self.name) and not pa.types.is_integer(self.cells.type) else numbers_in(self.cells)

    def equals(self, text: str) -> np.ndarray:
        """Any of the values, which have | between them. No value at all stands for a blank."""
        import pyarrow.compute as pc

        from gcvqae.data.reading.attributes import values_in

        by_item, distinct = self.values
        _, wanted = values_in(_as_array(text))
        if not len(wanted):
            return by_item.lengths == 0
        is_wanted = pc.is_in(distinct, wanted).to_numpy(zero_copy_only=False)
        matches = np.zeros(len(self.cells), bool)
        matches[by_item.rows[is_wanted[by_item.columns]]] = True
        if self.numbers is not None:  # 5 is 5.00, and false is 0
            matches |= np.isin(self.numbers, [_number(value) for value in wanted.to_pylist()])
        return matches

    def compared(self, sign: str, text: str) -> np.ndarray:
        if self.numbers is None:
            raise GcvqaeError(f"{sign} compares numbers or dates, and the column {self.name!r} holds something else.")
        if np.isnan(_number(text)):
            raise RuleError(f"{self.name}{sign}{text}: {text!r} is not a number, or a date such as 2025-01-31.")
        return _COMPARISONS[sign](self.numbers, _number(text))


def _as_array(text: str) -> pa.Array:
    return text_array([text.encode(errors="replace").decode()])


def _number(text: str) -> float:
    from gcvqae.data.reading.attributes import numbers_in

    numbers = numbers_in(_as_array(text.upper()))
    return np.nan if numbers is None else float(numbers[0])


class Rulebook:
    """One catalogue's. It remembers what the latest sets of rules came to."""

    def __init__(self, catalogue: Catalogue) -> None:
        cells = ({} if catalogue.titles is None else {"title": catalogue.titles}) | catalogue.attributes
        self.columns = {name: _Column(name, column) for name, column in cells.items()}
        self.n_items = len(catalogue)
        self.passing = lru_cache(_REMEMBERED_MASKS)(self._passing)
        self.caps = lru_cache(_REMEMBERED_MASKS)(lambda rules: Caps([self._cap(rule) for rule in rules]))

    def _cap(self, rule: str) -> tuple[SparseRows, int]:
        parts = re.fullmatch(CAP, rule.strip())
        if parts is None:
            raise RuleError(f"{rule!r}: write COLUMN=N, with a whole number of 1 or more, such as brand=2.")
        return self._column(parts[1].strip()).values[0], int(parts[2])

    def _passing(self, only: tuple[str, ...], excepted: tuple[str, ...]) -> Passing:
        """An item must match every `only` and no `excepted`. Equalities on one column are alternatives."""
        required: dict[object, np.ndarray] = {}
        allowed, notes = np.ones(self.n_items, bool), []
        for place, rule in enumerate((*only, *excepted)):
            column, sign, value = self._parsed(rule)
            matches = column.compared(sign, value) if sign in _COMPARISONS else column.equals(value)
            if sign not in _COMPARISONS and not matches.any():
                notes.append(f"No item has the value in the rule {rule!r}.")
            matches = ~matches if sign == "!=" else matches
            if place >= len(only):
                allowed &= ~matches
            else:
                key = column if sign == "=" else place
                required[key] = required.get(key, False) | matches
        return Passing(np.logical_and.reduce([allowed, *required.values()]), tuple(notes))

    def _parsed(self, rule: str) -> tuple[_Column, str, str]:
        parts = re.fullmatch(f"{RULE_START}(.*)", rule, re.DOTALL)
        if parts is None:
            raise RuleError(f"{rule!r} is not a rule. Write one like genres=Horror or price<20.")
        name, sign, value = (part.strip() for part in parts.groups())
        return self._column(name), "=" if sign == "==" else sign, value

    def _column(self, name: str) -> _Column:
        in_any_case = {known.strip().casefold(): column for known, column in self.columns.items()}
        column = self.columns.get(name) or in_any_case.get(name.casefold())
        if column is None:
            names = ", ".join(self.columns)
            advice = f"The columns are: {names}." if names else "It has none: add them with --items."
            raise GcvqaeError(f"The model's catalogue has no column {name!r}. {advice}")
        return column
