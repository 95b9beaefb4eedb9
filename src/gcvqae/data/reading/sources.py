"""Open any source as a `RawTable`. A file's kind is told by its first bytes, so pipes and odd extensions work."""

import csv
import lzma
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from gcvqae.data.reading import bounds, databases, formats
from gcvqae.data.reading.delimited import open_delimited
from gcvqae.data.reading.frames import open_frame
from gcvqae.data.reading.json_lines import looks_like_json, open_json_lines
from gcvqae.data.reading.layouts import laid_out
from gcvqae.data.reading.listing import DELTA_LOG, PARQUET_MARK, Part, parts_of
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.table import Expected, RawTable, Run, shown
from gcvqae.data.reading.text import OpenBytes, open_text, rough_lines
from gcvqae.errors import GcvqaeError
from gcvqae.support.access import note_reading
from gcvqae.support.places import BucketPath, Place, Url, source_of

_DAMAGE = (OSError, EOFError, lzma.LZMAError, csv.Error, sqlite3.Error, pa.ArrowException)


class NotTextError(GcvqaeError):
    """A file is not text in the encoding that it was read with."""


@contextmanager
def unreadable_values_explained() -> Iterator[None]:
    """Frames and typed files can hold values that are no id, number or time, such as raw bytes."""
    try:
        yield
    except pa.ArrowException as error:
        raise GcvqaeError(f"A column holds values that cannot be read: {str(error)[:200]}") from error


def open_table(source: Any, options: ReadOptions, expected: Expected = Expected.EVENTS) -> RawTable:
    names = source if isinstance(source, list | tuple) else [source]
    if not names or not all(isinstance(name, str | os.PathLike | Url) for name in names):
        (table,) = laid_out([open_frame(source)], options)
        return table
    if "" in names:
        raise GcvqaeError("There is no file ''.")
    tables = [table for name in names for table in _open_source(source_of(name), options, expected)]
    if options.query is not None and not all(table.is_query for table in tables):
        raise GcvqaeError("--query is for a database: a SQLite file, or a URL of postgresql.")
    bounds.require_room_for(sum(table.rough_rows for table in tables))
    return _stack(laid_out(tables, options))


def _open_source(source: Path | Url, options: ReadOptions, expected: Expected) -> Iterator[RawTable]:
    if not isinstance(source, Path | BucketPath):
        settings = dict(source.settings)
        options = options.model_copy(update={"table": settings.pop("table", options.table)})
        if source.scheme != "sqlite":
            yield _from(source, databases.open_postgres(replace(source, settings=settings), options, expected))
            return
        source = Path(source.location.removeprefix("/"))  # as SQLAlchemy writes it
    with _explained(source):
        if str(source) != "-" and (source / DELTA_LOG).is_dir():
            yield _from(source, formats.open_delta(source))
            return
        parts = parts_of(source)
    for part in parts:
        with _explained(part.file):
            yield _from(part.file, _open_by_kind(part, options, expected))


def _from(source: Path | Url, table: RawTable) -> RawTable:
    """The table, with its source on record and in the messages of any fault."""

    def runs(places: list[int]) -> Iterator[Run]:
        with _explained(source):
            yield from table.runs(places)

    file = Path("/dev/stdin").resolve() if str(source) == "-" else source  # with `< log.csv`, that is the log
    is_pipe = str(source) == "-" and not os.path.isfile(str(file))  # noqa: PTH113 (never raises)
    return replace(table, runs=runs, files=() if is_pipe else (note_reading(file),))


@contextmanager
def _explained(source: Path | Url) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise NotTextError(
            f"{source} is not text in the expected encoding. Name its encoding, as in --encoding cp1252."
        ) from None
    except _DAMAGE as error:
        raise GcvqaeError(f"Cannot read {source}: {str(getattr(error, 'strerror', None) or error)[:200]}") from error


def _open_by_kind(part: Part, options: ReadOptions, expected: Expected) -> RawTable:
    open_bytes = _opener(part.file)
    with open_bytes() as file:
        start = file.read(16)
    if start.startswith(PARQUET_MARK):
        return formats.open_parquet(open_bytes, part.partitions)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return formats.open_workbook(open_bytes, options, expected)
    if start.startswith(b"SQLite format 3"):
        if not isinstance(part.file, Path) or not part.file.is_file():
            raise GcvqaeError("A SQLite database cannot be read from a pipe or a bucket. Give its path on a disk.")
        return databases.open_sqlite(part.file, options, expected)
    as_text = partial(open_text, open_bytes, options.encoding)
    with as_text() as text:
        head = text.read(4096).lstrip()
    if "\0" in head[:4]:
        raise UnicodeError
    table = open_json_lines(as_text) if looks_like_json(head) else open_delimited(as_text, options, expected)
    return replace(table, rough_rows=rough_lines(open_bytes))


def _opener(file: Place) -> OpenBytes:
    """A pipe can be read only once, so its bytes are held."""
    if isinstance(file, BucketPath):
        return file.open
    if str(file) == "-":
        return partial(pa.BufferReader, bounds.read_pipe(sys.stdin.buffer))
    if file.is_file():
        return partial(pa.OSFile, os.fsencode(file))
    with file.open("rb") as pipe:
        return partial(pa.BufferReader, bounds.read_pipe(pipe))


def _stack(tables: list[RawTable]) -> RawTable:
    """Files as one table, with columns matched by name."""
    first = tables[0]

    def runs_of(table: RawTable, places: list[int]) -> Iterator[Run]:
        wanted = [first.names[place] for place in places]
        missing = [name for name in wanted if name not in table.names]
        if missing:
            raise GcvqaeError(
                f"{''.join(table.files) or '-'} lacks the column {shown(missing)}, which the first file has."
            )
        yield from table.runs(places if table is first else [table.names.index(name) for name in wanted])

    return replace(
        first,
        runs=lambda places: bounds.within_memory(run for table in tables for run in runs_of(table, places)),
        lines_skipped=sum(table.lines_skipped for table in tables),
        files=tuple(file for table in tables for file in table.files),
    )
