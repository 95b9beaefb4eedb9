"""Text that is safe to show in a terminal."""

import re
import sys
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from gcvqae.errors import without_passwords

_STEERING = ("Cc", "Cf", "Cs", "Zl", "Zp")
# Unicode files these under formatting too, but words are misspelt without them: the joiners of Persian, Indic scripts
# and emoji, Mongolian's vowel separator, and the signs that stand over Arabic, Syriac and Kaithi numbers.
_SPELLING = "\u200c\u200d\u180e\u0600\u0601\u0602\u0603\u0604\u0605\u06dd\u070f\u0890\u0891\u08e2\U000110bd\U000110cd"
# Tag characters spell a region's flag. Anywhere else they are hidden text.
_FLAG_OR_NOT_PLAIN = re.compile("\U0001f3f4[\U000e0030-\U000e007a]{3,7}\U000e007f|[^ -~]")


def _escaped(found: re.Match[str]) -> str:
    text = found[0]
    steers = len(text) == 1 and unicodedata.category(text) in _STEERING and text not in _SPELLING
    return ascii(text)[1:-1] if steers else text


def printable(value: Any) -> str:
    """A value as text that cannot steer a terminal, and shows no URL's password."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.4f}"
    return _FLAG_OR_NOT_PLAIN.sub(_escaped, without_passwords(str(value)))


class TextTable(NamedTuple):
    """Figures as people read them, in a terminal, a notebook or a report."""

    caption: str
    header: list[str]
    rows: list[list[str]]


def with_error(figures: Mapping[str, float], metric: str) -> str:
    error = figures.get(f"{metric}_se")
    return f"{figures[metric]:.4f}" + ("" if error is None else f" ± {error:.4f}")


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)
