"""Parquet, workbooks, SQLite and JSON Lines, each opened as a `Table`."""

import io
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.csv

from gcvqae.data.reading.delimited import BLOCK_SIZE, OpenText, open_delimited
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.table import Table, column_of, join_parts, shown
from gcvqae.errors import GcvqaeError, require


def open_parquet(content: Path | bytes) -> Table:
    from pyarrow.parquet import ParquetFile

    source = content if isinstance(content, Path) else pa.py_buffer(content)
    with ParquetFile(source) as file:
        stored = file.schema_arrow.names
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

    return Table(names, load)


def _choose_table(found: list[str], wanted: str | None, kind: str) -> str:
    if wanted is None and len(found) == 1:
        return found[0]
    for name in found:
        if wanted is not None and name.casefold() == wanted.casefold():
            return name
    if not found:
        raise GcvqaeError(f"The file has no {kind} with data.")
    raise GcvqaeError(f"The file has these {kind}s: {shown(found)}. Choose one with --table NAME.")


def open_workbook(content: Path | bytes, options: ReadOptions, one_column: bool) -> Table:
    """A sheet is read as the CSV that it would be saved as, since it has the same titles, totals and blanks."""
    fastexcel = require("fastexcel", "excel")
    try:
        book = fastexcel.read_excel(content.read_bytes() if isinstance(content, Path) else content)
        names = [_choose_table(book.sheet_names, options.table, "sheet")] if options.table else book.sheet_names
        sheets = {name: book.load_sheet(name, header_row=None, dtypes="string") for name in names}
        filled = [name for name, sheet in sheets.items() if sheet.height]
        cells = sheets[_choose_table(filled, options.table, "sheet")].to_arrow()
    except fastexcel.FastExcelError as error:
        raise GcvqaeError("The file is not a readable workbook. If it is a zip archive, unpack it first.") from error
    saved = io.BytesIO()
    pyarrow.csv.write_csv(cells, saved, pyarrow.csv.WriteOptions(include_header=False))
    text = saved.getvalue().decode()
    return open_delimited(
        lambda: io.StringIO(text, newline=""), options.model_copy(update={"separator": ","}), one_column
    )


def open_sqlite(content: Path | bytes, options: ReadOptions) -> Table:
    if not isinstance(content, Path):
        raise GcvqaeError("A SQLite database cannot be read from a pipe. Give its path.")

    def connect() -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(content.absolute().as_uri() + "?mode=ro", uri=True))

    def quoted(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    with connect() as database:
        listed = database.execute(
            "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        )
        table = quoted(_choose_table([name for (name,) in listed], options.table, "table"))
        names = [column[0] for column in database.execute(f"SELECT * FROM {table} LIMIT 0").description]

    def load(places: list[int]) -> list[pa.ChunkedArray]:
        with connect() as database:
            rows = database.execute(f"SELECT {', '.join(quoted(names[place]) for place in places)} FROM {table}")
            batches = iter(lambda: rows.fetchmany(100_000), [])
            return join_parts((list(map(column_of, zip(*batch, strict=True))) for batch in batches), len(places))

    return Table(names, load)


def looks_like_json(head: str) -> bool:
    if re.match(r'\[\s*\{\s*"', head):
        raise GcvqaeError("The file is one JSON array. Save it as JSON Lines, with one object on each line.")
    return re.match(r'\{\s*"', head) is not None


def open_json_lines(open_text: OpenText) -> Table:
    """Values are read as text, so that long numbers keep their digits and a key may change type between lines."""
    import duckdb

    with open_text() as text:
        blocks = iter(lambda: text.readlines(BLOCK_SIZE), [])
        lines = pa.table({"line": pa.chunked_array([pa.array(block, pa.string()) for block in blocks])})

    def query(select: str, parameters: list[str]) -> pa.Table:
        settings: dict = {"autoinstall_known_extensions": False, "enable_external_access": False}
        with duckdb.connect(config=settings) as database:
            database.register("lines", lines)
            filled = r"FROM lines WHERE regexp_matches(line, '\S')"
            try:
                return pa.table(database.execute(f"SELECT {select} {filled}", parameters).arrow())
            except (duckdb.Error, OSError):
                bad = database.execute(f"SELECT line {filled} AND NOT json_valid(line) LIMIT 1").fetchone()
                raise GcvqaeError(f"Each line must be one JSON object, but this is not: {shown(bad or [])}.") from None

    names = sorted(query("DISTINCT unnest(json_keys(line))", []).column(0).to_pylist())

    def load(places: list[int]) -> list[pa.ChunkedArray]:
        pointers = ["/" + names[place].replace("~", "~0").replace("/", "~1") for place in places]
        return query(", ".join(["json_extract_string(line, ?)"] * len(places)), pointers).columns

    return Table(names, load)
