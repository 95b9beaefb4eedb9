"""The file that keeps a search's trials: SQLite, which recovers by itself from a kill or a full disk."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from gcvqae.errors import GcvqaeError, require
from gcvqae.io.files import FilePath, Origin, check_output, replacing
from gcvqae.io.locks import locked
from gcvqae.io.working_files import STUDY_MARK, is_study
from gcvqae.support.places import path_on_disk


@contextmanager
def study_storage(path: FilePath | None, origin: Origin) -> Iterator[Any]:
    """Optuna's storage for a file, or None for one in memory."""
    if path is None:
        yield None
        return
    optuna, sqlalchemy = require("optuna", "tune"), require("sqlalchemy", "tune")
    file = path_on_disk(path).resolve()
    check_output(path, origin)
    try:
        with locked(path):
            if not file.exists() or not file.stat().st_size:
                _create(file, origin)
        _require_study(file, path)
        with _storage(file) as storage:
            yield storage
    except (optuna.exceptions.StorageInternalError, sqlalchemy.exc.DBAPIError, sqlite3.Error) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise GcvqaeError(
            f"Cannot keep the study in {path}: {cause}. If the disk is full, free some and give the same command. "
            "If the file is damaged, delete it."
        ) from error


def _create(file: Path, origin: Origin) -> None:
    """Whole or not at all, since Optuna makes its tables in several steps."""
    file.with_name(f"{file.name}-journal").unlink(missing_ok=True)  # a deleted study's would be played into this one
    with replacing(file, origin) as scratch:
        with closing(sqlite3.connect(scratch)) as database:
            database.execute(f"PRAGMA application_id = {int.from_bytes(STUDY_MARK)}")
        with _storage(scratch):
            pass


def _require_study(file: Path, name: FilePath) -> None:
    with file.open("rb") as stream:
        header = stream.read(100)
    if not is_study(header):
        raise GcvqaeError(f"{name} exists and is not a study. Give another name.")


@contextmanager
def _storage(file: Path) -> Iterator[Any]:
    def connect() -> sqlite3.Connection:  # in a URL, a ? or % in the path would be misread
        return sqlite3.connect(file, timeout=60)

    storage = require("optuna", "tune").storages.RDBStorage("sqlite://", engine_kwargs={"creator": connect})
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()
