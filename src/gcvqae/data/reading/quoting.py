"""Quotes in delimited text. A quote that does not enclose a whole value is plain text, so it swallows no rows."""

import csv
import io
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

_STAND_IN = "\x1f"  # parsers take only a one-byte separator
_INSIDE = '[^"]*(?:""[^"]*)*'


def delimiter_for(separator: str) -> str:
    return separator if len(separator.encode()) == 1 else _STAND_IN


def _matches(block: str, pattern: str) -> bool:
    return pc.match_substring_regex(pa.array([block], pa.large_string()), pattern)[0].as_py()


def _ends(separator: str) -> str:
    return rf"\x{ord(delimiter_for(separator)):02x}\r\n"


def ends_inside_quotes(block: str, separator: str) -> bool:
    ends = _ends(separator)
    value = rf' *(?:"{_INSIDE}"(?:[^"{ends}][^{ends}]*)?|[^" {ends}][^{ends}]*)?'
    return '"' in block and _matches(block, rf'^(?:{value}[{ends}])* *"{_INSIDE}$')


def standard_text(block: str, separator: str) -> str:
    """The same values with a one-byte delimiter and standard quoting."""
    delimiter = delimiter_for(separator)
    if separator != delimiter:
        block = block.replace(separator, delimiter)
    ends = _ends(separator)
    value = rf'(?:"{_INSIDE}"| *(?:[^" {ends}][^{ends}]*)?)'
    if '"' not in block or _matches(block, rf"^(?:{value}[{ends}])*{value}$"):
        return block
    pad = "" if separator == " " else " *"
    opened = rf'(?<![^{ends}]){pad}(?:("{_INSIDE}"){pad}(?![^{ends}])|("[^{ends}]*))'
    return re.sub(opened, _requoted, block)


def _requoted(found: re.Match[str]) -> str:
    """A value that its quotes enclose stays as it is. One that only starts with a quote gets enclosed."""
    enclosed, stray = found.groups()
    return enclosed or '"' + stray.replace('"', '""') + '"'


def split_rows(block: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Rows of any length, each with the number of its last line."""
    lines = io.StringIO(standard_text(block, separator), newline="")
    reader = csv.reader(lines, delimiter=delimiter_for(separator), skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)
