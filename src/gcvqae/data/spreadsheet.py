"""Keep text from running as a formula when a CSV file is opened in a spreadsheet."""

import pyarrow as pa
import pyarrow.compute as pc

# After a sign or @, only a call, a reference or arithmetic counts: ids like @ana and -3Aoo must reach other programs
# as they are. Text that already starts with apostrophes gets one more, which is what makes the guard reversible.
_EQUALS = r"[=\x{ff1d}]"  # East Asian spreadsheets take the wide forms too
_SIGN = r"[+\-@\x{ff0b}\x{ff0d}\x{ff20}]"
_OPERATOR = r'[(|!+*/=&^\[$:<>"{]'
_CELL = r"(\w+\.)?[a-z]{1,3}\d{1,7}|r\d+c\d*|rc\d+"  # A1, LibreOffice's Sheet1.A1, and R1C1
_OPERAND = rf"({_CELL}|true|false|(\d+\.?\d*|\.\d+)(e-?\d+)?)[%#]*"
_OPERANDS_ONLY = rf"[-@\s]*{_OPERAND}([-\s,;~]+{_OPERAND})*\s*$"
_FORMULA = rf"(?is)^'*([\t\r]|\s*({_EQUALS}|{_SIGN}(.*{_OPERATOR}|{_OPERANDS_ONLY})))"
_PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def _needs_guard(text: pa.Array) -> pa.Array:
    return pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _PLAIN_NUMBER))


def guard_formulas(values: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run. Arrays of other types pass through."""
    if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
        return values
    return pc.if_else(_needs_guard(values), pc.utf8_replace_slice(values, 0, 0, "'"), values)


def unguard_formulas(text: pa.Array) -> pa.Array:
    """The exact inverse of `guard_formulas`."""
    marked = pc.starts_with(text, "'")
    if not pc.any(marked).as_py():
        return text
    rest = pc.utf8_replace_slice(text, 0, 1, "")
    return pc.if_else(pc.and_(marked, _needs_guard(rest)), rest, text)
