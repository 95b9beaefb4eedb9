"""Open any source as a `RawTable`. A file's kind is told by its first bytes, so pipes and odd extensions work."""

import codecs
import csv
import glob
import io
import os
import sqlite3
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, TextIO

import pyarrow as pa

from gcvqae.data.reading import bounds, formats
from gcvqae.data.reading.delimited import open_delimited
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.table import RawTable, column_of, join_parts, shown
from gcvqae.errors import GcvqaeError
from gcvqae.support.access import note_reading

_DAMAGE = (OSError, EOFError, UnicodeError, zlib.error, csv.Error, sqlite3.Error, pa.ArrowException)


class NotTextError(GcvqaeError):
    """A file is not text in the encoding that it was read with."""


@contextmanager
def unreadable_values_explained() -> Iterator[None]:
    """Frames and typed files can hold values that are no id, number or time, such as raw bytes."""
    try:
        yield
    except pa.ArrowException as error:
        raise GcvqaeError(f"A column holds values that cannot be read: {str(error)[:200]}") from error


def open_table(source: Any, options: ReadOptions, one_column: bool = False) -> RawTable:
    paths = source if isinstance(source, list | tuple) else [source]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        return _open_frame(source)
    files = [file for path in paths for file in _expand(os.fspath(path))]
    tables = [_open_file(file, options, one_column) for file in files]
    bounds.require_room_for(sum(table.rough_rows for table in tables))
    return _stack(tables)


def _open_frame(frame: Any) -> RawTable:
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        # pandas, a column at a time: one that Arrow cannot hold is then no obstacle.
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        return RawTable(list(map(str, frame.columns)), lambda places: [column_of(frame.iloc[:, p]) for p in places])
    if isinstance(frame, dict) and all(hasattr(values, "__len__") for values in frame.values()):
        if len(set(map(len, frame.values()))) > 1:
            raise GcvqaeError("The columns differ in length.")
        frame = pa.table({str(name): column_of(values) for name, values in frame.items()})
    elif hasattr(frame, "collect_schema"):
        frame = frame.lazy().collect().to_arrow()
    try:
        table = pa.table(frame)
    except (TypeError, ValueError, pa.ArrowException):
        raise GcvqaeError(
            f"Cannot read this {type(frame).__name__}. Give a path, a pandas, polars or Arrow table, "
            "a dict of columns, or a SciPy sparse matrix."
        ) from None
    return RawTable(table.column_names, lambda places: [table.column(place) for place in places])


def _expand(name: str) -> list[Path]:
    """The files that a path, folder or pattern stands for."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    with _explained(path):
        if name and path.is_dir():
            found = [file for file in path.rglob("*") if file.suffix.lower() in (".parquet", ".pq") and file.is_file()]
            found = [file for file in found if not any(part[0] in "._" for part in file.relative_to(path).parts)]
            if not found:
                raise GcvqaeError(f"The folder {name} has no Parquet files. Name a file, or a pattern such as '*.csv'.")
        elif name == "-" or (name and path.exists()):
            found = [path]
        else:
            found = [file for file in map(Path, glob.glob(str(path), recursive=True)) if file.is_file()]  # noqa: PTH207
    if not found:
        raise GcvqaeError(f"There is no file {name!r}.")
    return sorted(found)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise NotTextError(
            f"{path} is not text in the expected encoding. Name its encoding, as in --encoding cp1252."
        ) from None
    except _DAMAGE as error:
        raise GcvqaeError(f"Cannot read {path}: {str(getattr(error, 'strerror', None) or error)[:200]}") from error


def _open_file(path: Path, options: ReadOptions, one_column: bool) -> RawTable:
    file = Path("/dev/stdin").resolve() if str(path) == "-" else path  # with `< log.csv`, that is the log
    files = (note_reading(file),) if str(path) != "-" or os.path.isfile(file) else ()  # noqa: PTH113 (never raises)
    with _explained(path):
        table = _open_by_kind(path, options, one_column)

    def load(places: list[int]) -> list[pa.ChunkedArray]:
        with _explained(path):
            return table.load(places)

    return replace(table, load=load, files=files)


def _open_by_kind(path: Path, options: ReadOptions, one_column: bool) -> RawTable:
    content = _content(path)
    with _open_bytes(content) as stream:
        start = stream.read(16)
    if start.startswith(b"PAR1"):
        return formats.open_parquet(content)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return formats.open_workbook(content, options, one_column)
    if start.startswith(b"SQLite format 3"):
        return formats.open_sqlite(content, options)
    open_text = partial(_open_text, content, options.encoding)
    with open_text() as text:
        head = text.read(4096).lstrip()
    if "\0" in head[:4]:
        raise UnicodeError
    if formats.looks_like_json(head):
        table = formats.open_json_lines(open_text)
    else:
        table = open_delimited(open_text, options, one_column)
    size = content.stat().st_size if isinstance(content, Path) else len(content)
    if not start.startswith(bounds.GZIP_MARK):
        return replace(table, rough_rows=size * head.count("\n") // 4096)
    with _open_bytes(content) as stream:
        return replace(table, rough_rows=bounds.rough_gzip_lines(stream, size))


def _content(path: Path) -> Path | bytes:
    """A pipe can be read only once, so its bytes are held."""
    if str(path) == "-":
        return bounds.read_pipe(sys.stdin.buffer)
    if path.is_file():
        return path
    with path.open("rb") as pipe:
        return bounds.read_pipe(pipe)


def _open_bytes(content: Path | bytes) -> IO[bytes]:
    return content.open("rb") if isinstance(content, Path) else io.BufferedReader(io.BytesIO(content))


@contextmanager
def _open_text(content: Path | bytes, encoding: str | None) -> Iterator[TextIO]:
    stream: Any
    with _open_bytes(content) as stream:
        if stream.peek(2).startswith(bounds.GZIP_MARK):
            stream = io.BufferedReader(bounds.Unpacked(stream), 1 << 16)
        marks = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16", codecs.BOM_UTF8[:2]: "utf-8-sig"}
        start = stream.peek(2)[:2]
        yield io.TextIOWrapper(stream, marks.get(start, encoding or "utf-8"), newline="")


def _stack(tables: list[RawTable]) -> RawTable:
    """Several files as one table, with columns matched by name."""
    first = tables[0]
    if len(tables) == 1:
        return first

    def load_part(table: RawTable, places: list[int]) -> list[pa.ChunkedArray]:
        wanted = [first.names[place] for place in places]
        missing = [name for name in wanted if name not in table.names]
        if missing:
            raise GcvqaeError(
                f"{''.join(table.files) or '-'} lacks the column {shown(missing)}, which the first file has."
            )
        return table.load([table.names.index(name) for name in wanted])

    def load(places: list[int]) -> list[pa.ChunkedArray]:
        parts = (load_part(table, places) for table in tables)
        return join_parts(bounds.within_memory(parts), len(places))

    return replace(
        first,
        load=load,
        lines_skipped=sum(table.lines_skipped for table in tables),
        files=tuple(file for table in tables for file in table.files),
    )
