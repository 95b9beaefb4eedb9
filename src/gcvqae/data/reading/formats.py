"""Parquet, workbooks, SQLite and JSON Lines, each opened as a `RawTable`."""

import io
import re
import sqlite3
import zipfile
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.csv

from gcvqae.data.reading.bounds import within_memory
from gcvqae.data.reading.delimited import BLOCK_SIZE, OpenText, open_delimited
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.shape import names_ids
from gcvqae.data.reading.table import RawTable, column_of, join_parts, shown
from gcvqae.errors import GcvqaeError, require
from gcvqae.support.memory import require_memory

_NOT_A_RECORD = r"^\s*($|#|//|```)"


def open_parquet(content: Path | bytes) -> RawTable:
    from pyarrow.parquet import ParquetFile

    source = content if isinstance(content, Path) else pa.py_buffer(content)
    with ParquetFile(source) as file:
        stored = file.schema_arrow.names
        n_rows = file.metadata.num_rows
    # In a partitioned folder, such as event=click/part-0.parquet, the path holds columns too.
    folders = content.parent.parts if isinstance(content, Path) else ()
    partitions = dict(unquote(folder).split("=", 1) for folder in folders if "=" in folder)
    names = stored + [name for name in partitions if name not in stored]

    def load(places: list[int]) -> list[pa.ChunkedArray]:
        with ParquetFile(source) as file:
            table = file.read([stored[place] for place in places if place < len(stored)])
        for name in names[len(stored) :]:
            value = None if partitions[name] == "__HIVE_DEFAULT_PARTITION__" else partitions[name]
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
        return [table.column(table.column_names.index(names[place])) for place in places]

    return RawTable(names, load, rough_rows=n_rows)


def _choose_table(tables: dict[str, RawTable], options: ReadOptions, kind: str) -> RawTable:
    """The one asked for, the only one, or the only one with user and item columns."""
    if not tables:
        raise GcvqaeError(f"The file has no {kind} with data.")
    if options.table is not None:
        fitting = [name for name in tables if name.casefold() == options.table.casefold()]
    else:
        fitting = [name for name, table in tables.items() if len(tables) == 1 or names_ids(table.names, options)]
    if len(fitting) != 1:
        raise GcvqaeError(f"The file has these {kind}s: {shown(tables)}. Choose one with --table NAME.")
    return tables[fitting[0]]


def open_workbook(content: Path | bytes, options: ReadOptions, one_column: bool) -> RawTable:
    fastexcel = require("fastexcel", "excel")
    packed = content.read_bytes() if isinstance(content, Path) else content
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(packed)) as archive:  # an old .xls is no zip file
        unpacked = sum(member.file_size for member in archive.infolist())
        require_memory(2 * unpacked, "Unpacking the workbook", "Save the sheet as CSV.")
    try:
        book = fastexcel.read_excel(packed)
        sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names)
        tables = {sheet.name: _open_sheet(sheet.to_arrow(), options, one_column) for sheet in sheets if sheet.height}
    except fastexcel.FastExcelError as error:
        raise GcvqaeError("The file is not a readable workbook. If it is a zip archive, unpack it first.") from error
    return _choose_table(tables, options, "sheet")


def _open_sheet(cells: pa.RecordBatch, options: ReadOptions, one_column: bool) -> RawTable:
    """A sheet is read as the CSV that it would be saved as, since it has the same titles, totals and blanks."""
    saved = io.BytesIO()
    pyarrow.csv.write_csv(cells, saved, pyarrow.csv.WriteOptions(include_header=False))
    as_csv = options.model_copy(update={"separator": ","})
    return open_delimited(lambda: io.StringIO(saved.getvalue().decode(), newline=""), as_csv, one_column)


def open_sqlite(content: Path | bytes, options: ReadOptions) -> RawTable:
    if not isinstance(content, Path):
        raise GcvqaeError("A SQLite database cannot be read from a pipe. Give its path.")

    def connect() -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(content.absolute().as_uri() + "?mode=ro", uri=True))

    def load(table: str, names: list[str], places: list[int]) -> list[pa.ChunkedArray]:
        with connect() as database:
            selected = ", ".join(_quoted(names[place]) for place in places)
            rows = database.execute(f"SELECT {selected} FROM {_quoted(table)}")
            batches = iter(lambda: rows.fetchmany(100_000), [])
            parts = (list(map(column_of, zip(*batch, strict=True))) for batch in batches)
            return join_parts(within_memory(parts), len(places))

    tables = {}
    with connect() as database:
        listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        for (table,) in database.execute(listing).fetchall():
            with suppress(sqlite3.OperationalError):  # a stale view need not stop the rest from being read
                names = [name for (name,) in database.execute("SELECT name FROM pragma_table_xinfo(?)", [table])]
                tables[table] = RawTable(names, partial(load, table, names))
    return _choose_table(tables, options, "table")


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def looks_like_json(head: str) -> bool:
    if re.match(r'\[\s*\{\s*"', head):
        raise GcvqaeError("The file is one JSON array. Save it as JSON Lines, with one object on each line.")
    first = next((line for line in head.splitlines() if not re.match(_NOT_A_RECORD, line)), "")
    return re.match(r'\s*\{\s*("|$)', first) is not None


def open_json_lines(open_text: OpenText) -> RawTable:
    """Values are read as text, so that long numbers keep their digits and a key may change type between lines."""
    import duckdb

    with open_text() as text:
        blocks = iter(lambda: text.readlines(BLOCK_SIZE), [])
        parts = within_memory([pa.array(block, pa.string())] for block in blocks)
        lines = pa.table({"line": pa.chunked_array([column for (column,) in parts])})

    def query(select: str, parameters: list[str]) -> pa.Table:
        settings: dict = {"autoinstall_known_extensions": False, "enable_external_access": False}
        with duckdb.connect(config=settings) as database:
            database.register("lines", lines)
            filled = f"FROM lines WHERE NOT regexp_matches(line, '{_NOT_A_RECORD}')"
            try:
                return pa.table(database.sql(f"SELECT {select} {filled}", params=parameters))
            except (duckdb.Error, OSError):
                bad = database.execute(f"SELECT line {filled} AND NOT json_valid(line) LIMIT 1").fetchone()
                raise GcvqaeError(f"Each line must be one JSON object, but this is not: {shown(bad or [])}.") from None

    names = sorted(query("DISTINCT unnest(json_keys(line))", []).column(0).to_pylist())

    def load(places: list[int]) -> list[pa.ChunkedArray]:
        pointers = ["/" + names[place].replace("~", "~0").replace("/", "~1") for place in places]
        select = ", ".join(["json_extract_string(line, ?)"] * len(places))
        return query(select, pointers).columns

    return RawTable(names, load)
