"""Results as tables, and the forms that they are written in."""

import io
import json
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.spreadsheet import guard_formulas
from gcvqae.errors import GcvqaeError, require
from gcvqae.io.files import NOWHERE, FilePath, Origin, replacing
from gcvqae.io.html import html_table
from gcvqae.io.text import printable
from gcvqae.support.places import place_of
from gcvqae.support.threads import new_pool

_SHOWN_ROWS = 20
_FEW_ROWS = 32
_SHEET_ROWS = 2**20 - 1
_ID_COLUMNS = ("user_id", "item_id", "similar_to", "together_with", "because_of")
_TREC_SPECIAL = r"[%\pZ\x09-\x0d\x1c-\x1f\x85]"  # in Arrow's syntax, what Python's [%\s] matches


class Taken(NamedTuple):
    """A column that is values[indices]."""

    values: pa.Array
    indices: np.ndarray


type Column = pa.Array | pa.ChunkedArray | np.ndarray | Taken
Columns = dict[str, Column]


def table_of(columns: Columns) -> pa.Table:
    arrays = [part.values.take(part.indices) if isinstance(part, Taken) else part for part in columns.values()]
    return pa.table(arrays, list(columns))


class Result:
    """A table of results. `result["item_id"]` is a column as a list, and iterating gives rows as dicts."""

    def __init__(self, columns: Columns | pa.Table, origin: Origin = NOWHERE) -> None:
        if isinstance(columns, pa.Table):
            columns = dict(zip(columns.column_names, columns.columns, strict=True))
        self.by_name, self.origin = columns, origin

    @cached_property
    def table(self) -> pa.Table:
        # Not before it is wanted: for one list, it would take as long as a fifth of the scoring.
        return table_of(self.by_name)

    def __len__(self) -> int:
        first = next(iter(self.by_name.values()))
        return len(first.indices if isinstance(first, Taken) else first)

    def __getitem__(self, name: str) -> list[Any]:
        column = self.by_name[name]
        if isinstance(column, np.ndarray):
            return column.tolist()
        if isinstance(column, Taken) and len(column.indices) <= _FEW_ROWS:
            return [column.values[index].as_py() for index in column.indices.tolist()]
        return self.table[name].to_pylist()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.table.to_pylist())

    def __repr__(self) -> str:
        shown = self.table.slice(0, _SHOWN_ROWS)
        columns = [[name, *map(printable, shown[name].to_pylist())] for name in shown.column_names]
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        more = [f"... {len(self) - len(shown):,} more rows"] * (len(self) > len(shown))
        return "\n".join(["  ".join(row).rstrip() for row in zip(*padded, strict=True)] + more)

    def _repr_html_(self) -> str:
        shown = self.table.slice(0, _SHOWN_ROWS)
        caption = f"The first {len(shown)} of {len(self):,} rows" if len(self) > len(shown) else ""
        return html_table(shown.column_names, (list(row.values()) for row in shown.to_pylist()), caption)

    def to_arrow(self) -> pa.Table:
        """As a PyArrow table, with no copy."""
        return self.table

    def to_pandas(self) -> Any:
        """As a pandas data frame. It needs pandas."""
        return self.table.to_pandas()

    def to_polars(self) -> Any:
        """As a polars data frame. It needs polars."""
        import polars

        return polars.from_arrow(self.table)

    def write(self, path: FilePath) -> None:
        """Write by extension: csv, parquet, jsonl, xlsx or trec."""
        write_tables([self.table], path, self.origin)


def _is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _spread(table: pa.Table) -> pa.Table:
    """A column of vectors as one column per dimension, for forms that have no lists."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            table = table.drop_columns(name)
            for place in range(column.type.list_size):
                table = table.append_column(f"{name}_{place}", pc.list_element(column, place))
    return table


def write_csv(tables: Iterable[pa.Table], file: BinaryIO, for_spreadsheets: bool = True) -> None:
    import pyarrow.csv

    for number, table in enumerate(map(_spread, tables)):
        if not number:
            file.write(",".join(table.column_names).encode() + b"\n")
        if for_spreadsheets:
            table = pa.table([guard_formulas(column.combine_chunks()) for column in table.columns], table.column_names)
        special = (pc.any(pc.match_substring_regex(c, '[,"\r\n]')).as_py() for c in table.columns if _is_text(c))
        settings = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if any(special) else "none")
        buffer = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table, buffer, settings)
        file.write(buffer.getvalue())


def _write_parquet(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    import pyarrow.parquet

    tables = iter(tables)
    first = next(tables)
    repeating = [column.name for column in first.schema if not pa.types.is_floating(column.type)]
    # The bounds of text take over a quarter of the time, and say little of ids that are in no order.
    bounded = [name for name in first.column_names if not _is_text(first[name])]
    writer = pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=repeating, write_statistics=bounded)
    with writer, new_pool(1) as thread:
        writing = thread.submit(writer.write_table, first)
        for table in tables:  # each is worked out while the last is written
            writing.result()
            writing = thread.submit(writer.write_table, table)
        writing.result()


def _write_json_lines(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for batch in (batch for table in tables for batch in table.to_batches(2**14)):
        file.write("".join([encode(row) + "\n" for row in batch.to_pylist()]).encode())


def _write_workbook(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    xlsxwriter = require("xlsxwriter", "excel")
    zipped = io.BytesIO()
    with TemporaryDirectory(dir=Path(file.name).parent) as spill:
        settings = {"constant_memory": True, "tmpdir": spill, "nan_inf_to_errors": True, "use_zip64": True}
        try:
            with xlsxwriter.Workbook(zipped, settings) as workbook:
                _fill_sheet(workbook.add_worksheet(), tables)
        except xlsxwriter.exceptions.FileCreateError as error:
            # Left to the collector, the unfinished zip file would outlive its buffer and print a traceback.
            traceback.clear_frames(error.args[0].__traceback__)
            raise error.args[0] from None
    file.write(zipped.getbuffer())


def _fill_sheet(sheet: Any, tables: Iterable[pa.Table]) -> None:
    sheet.add_write_handler(str, type(sheet).write_string)  # never as a formula or a link
    written = 0
    for table in map(_spread, tables):
        if written + len(table) > _SHEET_ROWS:
            raise GcvqaeError(f"A sheet holds at most {_SHEET_ROWS:,} rows. Write csv or parquet.")
        if not written:
            sheet.write_row(0, 0, table.column_names)
        # A sheet's numbers keep only 15 digits.
        columns = [table[name].cast(pa.string()) if name in _ID_COLUMNS else table[name] for name in table.column_names]
        for row in zip(*(column.to_pylist() for column in columns), strict=True):
            written += 1
            sheet.write_row(written, 0, row)


def write_trec(tables: Iterable[pa.Table], file: BinaryIO, run_name: str = "gcvqae") -> None:
    """trec_eval sorts by score and ignores the rank, so the score written is minus the rank."""
    for table in tables:
        if not {"user_id", "item_id", "rank"} <= set(table.column_names):
            raise GcvqaeError("Only recommendations can be written as a TREC run.")
        users, items = (table[name].cast(pa.string()).fill_null("anonymous") for name in ("user_id", "item_id"))
        rows = zip(*map(trec_ids, (users, items)), table["rank"].to_pylist(), strict=True)
        file.write("".join([f"{user} Q0 {item} {rank} {-rank} {run_name}\n" for user, item, rank in rows]).encode())


def trec_ids(ids: pa.Array) -> list[str]:
    """Ids with no white space, which separates a TREC file's fields."""
    if not pc.any(pc.match_substring_regex(ids, _TREC_SPECIAL)).as_py():
        return ids.to_pylist()
    return [re.sub(r"[%\s]", lambda found: quote(found[0]), text) for text in ids.to_pylist()]


Writer = Callable[[Iterable[pa.Table], BinaryIO], None]


def writer_for(path: FilePath) -> Writer:
    path = place_of(path)
    writers: dict[str, Writer] = {
        ".csv": write_csv,
        ".parquet": _write_parquet,
        ".jsonl": _write_json_lines,
        ".xlsx": _write_workbook,
        ".trec": partial(write_trec, run_name="_".join(path.stem.split())),
    }
    writer = writers.get(path.suffix.lower())
    if writer is None:
        raise GcvqaeError(f"Cannot tell the form of {path}. End its name with one of: {', '.join(writers)}.")
    return writer


def write_tables(tables: Iterable[pa.Table], path: FilePath, origin: Origin = NOWHERE) -> None:
    """Stream one or more tables of the same columns into a file."""
    writer = writer_for(path)
    with replacing(path, origin) as scratch, scratch.open("wb") as file:
        writer(tables, file)
