"""A table or a query of SQLite or PostgreSQL. Nothing is ever written to either."""

import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.table import Expected, RawTable, Run, column_of
from gcvqae.data.reading.table_choice import choose_table
from gcvqae.errors import GcvqaeError, require
from gcvqae.support.places import Url

_ROWS_PER_RUN = 100_000
_SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
_POSTGRES_COLUMNS = """
    SELECT c.oid::regclass::text, a.attname::text
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND a.attnum > 0 AND NOT a.attisdropped
        AND c.relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema')
    ORDER BY 1, a.attnum
"""


def open_sqlite(path: Path, options: ReadOptions, expected: Expected) -> RawTable:
    # To share a database in WAL mode, SQLite writes beside it. Where it cannot, nobody else is writing either.
    is_frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists() and _is_in_wal_mode(path)
    uri = f"{path.absolute().as_uri()}?mode=ro&immutable={int(is_frozen)}"

    @contextmanager
    def execute(statement: str) -> Iterator[sqlite3.Cursor]:
        with closing(sqlite3.connect(uri, uri=True)) as database:
            yield database.execute(statement)

    def runs(statement: str) -> Iterator[Run]:
        with execute(statement) as cursor:
            while rows := cursor.fetchmany(_ROWS_PER_RUN):
                yield list(map(column_of, zip(*rows, strict=True)))

    if options.query is not None:
        return replace(_selection(_subquery(options.query), execute, runs), is_query=True)
    tables = {}
    with execute(_SQLITE_TABLES) as cursor:
        for (name,) in cursor:
            with suppress(sqlite3.OperationalError):  # a stale view need not stop the rest from being read
                tables[name] = _selection(_quoted(name), execute, runs)
    name = choose_table({name: table.names for name, table in tables.items()}, options, expected, "table")
    return replace(tables[name], name=name)


def _is_in_wal_mode(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(19)[18:] == b"\2"


def open_postgres(url: Url, options: ReadOptions, expected: Expected) -> RawTable:
    driver = require("adbc_driver_postgresql.dbapi", "postgres")
    address = replace(url, settings={"connect_timeout": "10"} | url.settings).with_secrets()

    @contextmanager
    def execute(statement: str) -> Iterator[Any]:
        try:
            with driver.connect(address) as connection, connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION READ ONLY")
                cursor.execute(statement)
                yield cursor
        except (driver.Error, OSError) as error:
            raise GcvqaeError(f"Cannot read {url}: {_servers_words(error)}.") from None

    def runs(statement: str) -> Iterator[Run]:
        with execute(statement) as cursor:
            yield from (batch.columns for batch in cursor.fetch_record_batch())

    if options.query is not None:
        return replace(_selection(_subquery(options.query), execute, runs), is_query=True)
    tables = defaultdict(list)
    with execute(_POSTGRES_COLUMNS) as cursor:
        for table, column in cursor.fetchall():
            tables[table].append(column)
    name = choose_table(tables, options, expected, "table")
    return replace(_selection(name, execute, runs), name=name)  # the server has quoted the name


def _servers_words(error: Exception) -> str:
    """Without the driver's preamble, hints and copy of the query."""
    return re.split(r"(?:FATAL|ERROR|failed|connect): +", str(error).splitlines()[0])[-1][:200].rstrip(".")


def _selection(relation: str, execute: Callable[[str], Any], runs: Callable[[str], Iterator[Run]]) -> RawTable:
    """Only the columns that are wanted leave the database."""
    with execute(f"SELECT * FROM {relation} LIMIT 0") as cursor:
        names = [column[0] for column in cursor.description]

    def selected(places: list[int]) -> Iterator[Run]:
        return runs(f"SELECT {', '.join(_quoted(names[place]) for place in places)} FROM {relation}")

    return RawTable(names, selected)


def _subquery(query: str) -> str:
    return f"({query.strip().rstrip(';')}\n) AS chosen"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
