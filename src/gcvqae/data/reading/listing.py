"""The files that a path, a folder or a pattern stands for."""

import glob
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from gcvqae.errors import GcvqaeError
from gcvqae.support.places import BucketPath, Place

PARQUET_MARK = b"PAR1"
DELTA_LOG = "_delta_log"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Part(NamedTuple):
    file: Place
    partitions: dict[str, str | None]  # from folders such as event=click, below the path that was given


def parts_of(place: Place) -> list[Part]:
    root = place
    if place.is_dir():
        files = _parquet_files_in(place)
    elif str(place) == "-" or place.exists():
        return [Part(place, {})]
    else:
        while glob.has_magic(str(root)):
            root = root.parent
        files = _matching(place, root)
    if not files:
        raise GcvqaeError(f"There is no file {str(place)!r}.")
    _refuse_inside_a_table(root)
    return [Part(file, _partitions(file.parts[len(root.parts) : -1])) for file in files]


def _parquet_files_in(folder: Place) -> list[Place]:
    import pyarrow.dataset

    # With a schema given, it lists the files and opens none.
    if isinstance(folder, BucketPath):
        listed = pyarrow.dataset.dataset(folder.location, pa.schema([]), filesystem=folder.filesystem)
        files: list[Place] = list(map(folder.at, listed.files))
    else:
        files = list(map(Path, pyarrow.dataset.dataset(str(folder), pa.schema([])).files))
    if any(file.name.endswith(".metadata.json") for file in files) or (folder / ".hoodie").exists():
        raise GcvqaeError(f"{folder} is an Iceberg or Hudi table, whose files hold deleted rows. Read it with Spark.")
    parquet_files = [file for file in files if file.suffix.lower() in (".parquet", ".pq") or _is_parquet(file)]
    if not parquet_files:
        raise GcvqaeError(f"The folder {folder} has no Parquet files. Name a file, or a pattern such as '*.csv'.")
    return parquet_files


def _is_parquet(file: Place) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(PARQUET_MARK)) == PARQUET_MARK


def _matching(pattern: Place, root: Place) -> list[Place]:
    """Less the markers and unfinished parts that jobs leave, unless the pattern asks for such names."""
    depth = len(root.parts)
    found: list[Place]
    if isinstance(root, BucketPath):
        found = list(root.glob("/".join(pattern.parts[depth:])))
    else:
        found = [Path(name) for name in sorted(glob.glob(str(pattern), recursive=True))]  # noqa: PTH207
        found = [file for file in found if file.is_file()]

    def is_hidden(path: Place) -> bool:
        return any(name.startswith(("_", ".")) for name in path.parts[depth:])

    return [file for file in found if is_hidden(pattern) or not is_hidden(file)]


def _refuse_inside_a_table(folder: Place) -> None:
    while "=" in folder.name:
        folder = folder.parent
    if (folder / DELTA_LOG).is_dir():
        raise GcvqaeError(f"{folder} is a Delta table, whose files hold deleted rows. Give that folder itself.")


def _partitions(folders: tuple[str, ...]) -> dict[str, str | None]:
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    return {name: None if value == _NO_VALUE else value for name, value in pairs}
