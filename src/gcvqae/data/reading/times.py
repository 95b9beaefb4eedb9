"""Dates and times, as seconds since 1970. A time with no zone is taken as UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.reading.labels import encode
from gcvqae.data.reading.numbers import MISSING, plain_floats
from gcvqae.errors import GcvqaeError

_DAY = 86_400
_YEAR_1901, _YEAR_1980, _YEAR_9999 = -2.18e9, 3.2e8, 2.5337e11
# Counts of days, by the range that tells them and their value in 1970: a spreadsheet's, and Julian ones.
_DAY_COUNTS = {(2e4, 8e4): 25_569, (2.415e6, 2.49e6): 2_440_587.5}
_DIGIT_DATES = {(1900e4, 2100e4): "%Y%m%d", (1900e10, 2100e10): "%Y%m%d%H%M%S"}
_FOR_NEVER = (2_958_465, 99_991_231, 99_999_999)  # the last day of 9999, and all nines
_MOST_STRAYS = 0.01
_PARTS = (
    r"(?is)^(?P<day>.*?)(?:(?:^|[T ,]+|,? at )(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?[ \x{202f}]?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)? ?"
    r"(?:(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)
_NO_DATE = r"^(0|-1|0000-00-00.*|-?infinity)$"
_GROUP_MARK = r"[,.\pZ]"
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b"
_CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d", "%Y %m")
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}


def read_times(column: pa.ChunkedArray, rows: np.ndarray, name: str, order: str | None) -> np.ndarray:
    """The times of the marked rows, with NaN where missing."""
    times = _seconds(column if rows.all() else column.filter(rows), name, order)
    is_placeholder = np.abs(times) >= _YEAR_9999  # such as a database's "infinity"
    if np.count_nonzero(times > _YEAR_1980) > np.count_nonzero((times > 0) & (times <= _YEAR_1980)):
        is_placeholder |= (times == 0) | (times == -1) | (times < _YEAR_1901)
    return np.where(is_placeholder, np.nan, times) if is_placeholder.any() else times


def with_time_of_day(dates: np.ndarray, clock: pa.ChunkedArray) -> np.ndarray:
    """The dates alone if they have times already, or if `clock` holds something else."""
    if (dates[~np.isnan(dates)] % _DAY).any() or pa.types.is_nested(clock.type):
        return dates
    labels = encode(clock)
    text = pc.utf8_trim_whitespace(labels.text().fill_null(""))
    parts = pc.extract_regex(text, _PARTS)
    is_duration = pc.and_(pc.match_substring(text, ":"), pc.equal(parts.field("hour"), ""))  # such as 45:10
    if labels.rows(is_duration).mean() > _MOST_STRAYS:
        return dates
    return dates + _since_midnight(parts)[labels.indices]


def _seconds(column: pa.ChunkedArray, name: str, order: str | None) -> np.ndarray:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):
        ticks = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
        return column.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / ticks
    numbers = plain_floats(column)
    if numbers is not None:
        return _from_numbers(numbers)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowException):
            column[:64].cast(pa.timestamp("us", zone))  # a cast that fails is slow, so fail early
            return _seconds(column.cast(pa.timestamp("us", zone)), name, order)
    labels = encode(column)
    text = pc.utf8_trim_whitespace(labels.text())
    text = pc.if_else(pc.match_substring_regex(text, f"{MISSING}|{_NO_DATE}"), None, text)
    is_grouped = pc.match_substring_regex(text, rf"^\d{{1,3}}({_GROUP_MARK}\d{{3}}){{2,}}$")
    digits = pc.if_else(is_grouped, pc.replace_substring_regex(text, _GROUP_MARK, ""), text)
    numbers = plain_floats(pc.replace_substring(digits, ",", "."))
    seconds = _from_text(text, name, order) if numbers is None else _from_numbers(numbers)
    return seconds[labels.indices]


def _from_numbers(numbers: np.ndarray) -> np.ndarray:
    """The unit is told by size: days, 20240131, or Unix seconds down to nanoseconds. A few strays do not count."""
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    sample = numbers[:: 1 + len(numbers) // 10_000]
    sample = sample[(sample > 0) & ~np.isin(sample, _FOR_NEVER)]

    def within(low: float, high: float) -> np.ndarray | None:
        if not len(sample) or np.mean((sample <= low) | (sample >= high)) > _MOST_STRAYS:
            return None
        return np.where((numbers > low) & (numbers < high), numbers, np.nan)

    for limits, of_1970 in _DAY_COUNTS.items():
        days = within(*limits)
        if days is not None:
            return np.round((days - of_1970) * _DAY)
    for limits, spelling in _DIGIT_DATES.items():
        digits = within(*limits)
        if digits is not None:
            text = pa.array(digits, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string())
            dates = pc.strptime(text, spelling, "s", error_is_null=True)
            if dates.null_count - text.null_count <= _MOST_STRAYS * len(text):
                return dates.cast(pa.int64()).to_numpy(zero_copy_only=False).astype(np.float64)
    if not (numbers >= 1e11).any():
        return numbers
    return numbers / np.select([numbers >= 1e17, numbers >= 1e14, numbers >= 1e11], [1e9, 1e6, 1e3], 1)


def _from_text(text: pa.Array, name: str, order: str | None) -> np.ndarray:
    parts = pc.extract_regex(text.fill_null(""), _PARTS)
    days = parts.field("day").dictionary_encode()
    return _midnights(days.dictionary.to_pylist(), name, order)[days.indices.to_numpy()] + _since_midnight(parts)


def _since_midnight(parts: pa.StructArray) -> np.ndarray:
    """Seconds, in UTC. Zero where there is no time of day."""

    def number(part: str) -> np.ndarray:
        digits = pc.replace_substring(pc.utf8_lpad(parts.field(part), 1, "0"), ",", ".")
        return digits.cast(pa.float64()).to_numpy()

    def equals(part: str, value: str) -> np.ndarray:
        return pc.equal(pc.utf8_lower(parts.field(part)), value).to_numpy(zero_copy_only=False)

    hour = number("hour")
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "pm"))
    zone_sign = np.where(equals("sign", "-"), -1, 1)
    zone = zone_sign * (number("zone_hours") * 3600 + number("zone_minutes") * 60)
    return hour * 3600 + number("minute") * 60 + number("second") - zone


def _midnights(days: list[str], name: str, order: str | None) -> np.ndarray:
    """Read all days in one order of day and month, which the days themselves must decide if the user has not."""
    if order:
        orders = [order]
    elif all("." in day for day in days if day):  # nobody writes the month first with dots
        orders = ["dmy"]
    else:
        orders = ["dmy", "mdy"]
    readings = []
    failures = []  # for each order that fails, how far it got and the day that stopped it
    for candidate in orders:
        reading: list[float] = []
        for day in days:
            midnight = _midnight(day, candidate)
            if midnight is None:
                failures.append((len(reading), day))
                break
            reading.append(midnight)
        else:
            readings.append(np.array(reading))
    if not readings:
        _, bad_day = max(failures)
        raise GcvqaeError(
            f"{bad_day[:40]!r} in the column {name!r} is not a date, or not in the same order as the others. "
            "Correct it, set --date-order, or add --time-column none."
        )
    differ = np.abs(readings[0] - readings[-1]) > 0
    if differ.any():
        raise GcvqaeError(
            f"In the column {name!r}, {days[differ.argmax()]!r} could have the day or the month first. "
            "Add --date-order dmy or --date-order mdy."
        )
    return readings[0]


def _midnight(day: str, order: str) -> float | None:
    if not day:
        return np.nan
    bare = re.sub(_WEEKDAY, "", day.lower())
    words = " ".join(re.findall(r"\d+|[a-z]+", bare)).replace("sept ", "sep ")
    for spelling in (*_CLEAR_FORMATS, *_ORDERS[order]):
        with suppress(ValueError):
            return datetime.strptime(words, spelling).replace(tzinfo=UTC).timestamp()
    return None
