"""Parquet, Delta tables and workbooks, each opened as a `RawTable`."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.csv

from gcvqae.data.reading.delimited import open_delimited
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.table import Expected, RawTable, Run, with_fields
from gcvqae.data.reading.table_choice import choose_table
from gcvqae.data.reading.text import OpenBytes
from gcvqae.errors import GcvqaeError, require
from gcvqae.support.memory import require_memory
from gcvqae.support.places import BucketPath, Place


def open_parquet(open_bytes: OpenBytes, partitions: dict[str, str | None]) -> RawTable:
    from pyarrow.parquet import ParquetFile

    @contextmanager
    def opened() -> Iterator[Any]:
        with open_bytes() as file:  # as nanoseconds, Spark's old times would wrap round after the year 2262
            yield ParquetFile(file, coerce_int96_timestamp_unit="us", pre_buffer=True)

    with opened() as file:
        stored, n_rows = file.schema_arrow, file.metadata.num_rows
    from_folders = {name: value for name, value in partitions.items() if name not in stored.names}
    schema = pa.schema([*stored, *((name, pa.string()) for name in from_folders)])

    def runs(places: list[int]) -> Iterator[Run]:
        names = [schema.names[place] for place in places]
        with opened() as file:
            table = file.read([name for name in names if name not in from_folders])
        for name in set(names) & set(from_folders):
            table = table.append_column(name, pa.repeat(pa.scalar(from_folders[name], pa.string()), len(table)))
        yield [table.column(table.column_names.index(name)) for name in names]

    return replace(with_fields(schema, runs), rough_rows=n_rows)


def open_delta(folder: Place) -> RawTable:
    """Its current rows."""
    deltalake = require("deltalake", "delta")
    if isinstance(folder, BucketPath) and (folder.user or folder.settings):
        raise GcvqaeError(f"For the Delta table {folder}, put the credentials and settings in the environment.")

    def scan(names: list[str] | None = None) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_stream(table.scan(names))

    try:
        table = deltalake.DeltaTable(str(folder))
        schema = scan().schema
    except deltalake.exceptions.DeltaError as error:
        raise OSError(" ".join(str(error).split())) from error
    return with_fields(schema, lambda places: (batch.columns for batch in scan([schema.names[p] for p in places])))


def open_workbook(open_bytes: OpenBytes, options: ReadOptions, expected: Expected) -> RawTable:
    fastexcel = require("fastexcel", "excel")
    with open_bytes() as file:
        packed = file.read()
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(packed)) as archive:  # an old .xls is no zip file
        unpacked = sum(member.file_size for member in archive.infolist())
        require_memory(2 * unpacked, "Unpacking the workbook", "Save the sheet as CSV.")
    try:
        book = fastexcel.read_excel(packed)
        sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names)
        tables = {sheet.name: _open_sheet(sheet.to_arrow(), options, expected) for sheet in sheets if sheet.height}
    except fastexcel.FastExcelError as error:
        raise GcvqaeError("The file is not a readable workbook. If it is a zip archive, unpack it first.") from error
    name = choose_table({name: table.names for name, table in tables.items()}, options, expected, "sheet")
    return replace(tables[name], name=name)


def _open_sheet(cells: pa.RecordBatch, options: ReadOptions, expected: Expected) -> RawTable:
    """A sheet is read as the CSV that it would be saved as, since it has the same titles, totals and blanks."""
    saved = io.BytesIO()
    pyarrow.csv.write_csv(cells, saved, pyarrow.csv.WriteOptions(include_header=False))
    as_csv = options.model_copy(update={"separator": ","})
    return open_delimited(lambda: io.StringIO(saved.getvalue().decode(), newline=""), as_csv, expected)
