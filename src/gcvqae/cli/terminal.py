"""Reading and showing, for every command. Results go to standard output, and all else to standard error."""

import os
import stat
import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gcvqae.io.files import FilePath, Origin
from gcvqae.io.results import write_csv, write_tables
from gcvqae.io.text import TextTable, printable
from gcvqae.io.text import say as say

if TYPE_CHECKING:
    from gcvqae.data.catalogue import Catalogue
    from gcvqae.data.ids import Ids
    from gcvqae.data.log import Log
    from gcvqae.recommender import Recommender

_TABLE_ROWS = 500


def read_log(source: str, reading: dict[str, Any], model: Recommender | None = None, quiet: bool = False) -> Log:
    """Read, and account for every row. With a `model`, it is read as that model's training log was."""
    from gcvqae.data.public import PUBLIC_SETS, load_public
    from gcvqae.data.reading.events import read

    if source in PUBLIC_SETS and not Path(source).exists():
        say(f"Terms of {source}: {PUBLIC_SETS[source].terms}")
        log = load_public(source, **reading)
    else:
        log = model.resolver.read(source, **reading) if model else read(source, **reading)
    if not quiet:
        say(*log.account.lines())
        if log.goal and len(log.kind_names) > 1:
            say(f"The goal is the event {log.goal!r} (--goal changes this)")
        if "items" in reading:
            say_columns(log.catalogue)
    return log


def say_columns(catalogue: Catalogue) -> None:
    from gcvqae.data.reading.attributes import kind_of

    made = ["titles = words"] * (catalogue.titles is not None)
    made += [f"{name} = {kind_of(name, column)}" for name, column in catalogue.attributes.items()]
    say(f"Items: {len(catalogue):,}" + (f", with {', '.join(made)}" if made else ""))


def say_unknown(role: str, given: list[str], known: Ids) -> None:
    unknown = [name for name, index in zip(given, known.find(given), strict=True) if index < 0]
    if unknown:
        say(f"The model does not know the {role}: {', '.join(unknown)}")


def save(model: Recommender, output: FilePath, histories: bool) -> None:
    path = model.save(output, histories=histories)
    holds = "It holds every user's id and history; `gcvqae export` can write a copy without them, for sharing."
    say(f"Saved {path} ({path.stat().st_size / 1e6:,.1f} MB). {holds if histories else 'It holds no histories.'}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(Text(printable(name)), overflow="fold") for name in header]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_tables(tables: Iterable[TextTable]) -> None:
    for table in tables:
        print(f"\n{printable(table.caption)}:")
        print_table(table.header, table.rows)
    sys.stdout.flush()


def print_validation(model: Recommender) -> None:
    print_tables(model.report.tables())
    say(*model.report.notes)


def emit(tables: Iterable[pa.Table], output: FilePath | None, origin: Origin) -> None:
    """A file by its extension, a table for a terminal, or CSV."""
    if output is not None:
        return write_tables(tables, output, origin)
    tables = iter(tables)
    first = next(tables)
    if sys.stdout.isatty():
        shown = first.slice(0, _TABLE_ROWS)
        print_table(shown.column_names, (list(row.values()) for row in shown.to_pylist()))
        if len(first) > len(shown):
            say(f"These are the first {_TABLE_ROWS} rows. Add -o FILE, or pipe the output, to get them all.")
    else:  # a file may be opened in a spreadsheet; a program at the end of a pipe wants the ids untouched
        write_csv(chain([first], tables), sys.stdout.buffer, for_spreadsheets=_stdout_is_file())
        sys.stdout.buffer.flush()


def _stdout_is_file() -> bool:
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:  # a stream with no descriptor
        return False
