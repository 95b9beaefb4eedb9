"""All that a model file holds, and its layout as tensors. docs/model-file.md describes it."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from gcvqae.data.account import Reading
from gcvqae.data.catalogue import Catalogue
from gcvqae.data.events import COLUMN_TYPES, LATEST_TIME, NO_KIND, Columns
from gcvqae.data.ids import Ids
from gcvqae.data.log import Log
from gcvqae.errors import GcvqaeError
from gcvqae.io import arrow_tensors
from gcvqae.io.report import TrainingReport
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.sparse import check_indices, check_starts
from gcvqae.support.forks import built_once
from gcvqae.support.version import VERSION

FORMAT, FORMAT_VERSION = "gcvqae", 2
WEIGHTS = "weights/"
HISTORY_SECTIONS = ("users/", "events/")


class LazyLog:
    """A model's log, which is read when it is first wanted."""

    def __init__(self, read: Callable[[], Log]) -> None:
        self._read: Callable[[], Log] | None = read

    @classmethod
    def of(cls, log: Log) -> LazyLog:
        return cls(lambda: log)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyLog.of, (self.value,)

    @built_once
    def value(self) -> Log:
        assert self._read
        log, self._read = self._read(), None  # which lets go of the file
        return log


@dataclass(frozen=True, eq=False)
class SavedModel:
    name: str
    options: dict[str, Any]
    weights: Arrays
    catalogue: Catalogue
    reading: Reading
    report: TrainingReport
    n_users: int  # that it learnt from, even if it holds none
    data_digest: str | None
    log: LazyLog  # grouped by user
    is_for_sharing: bool = False
    library_version: str = field(default=VERSION)  # of the library that wrote the file

    def with_catalogue(self, catalogue: Catalogue) -> SavedModel:
        """The same items under other titles or attributes."""
        return replace(self, catalogue=catalogue, log=LazyLog(lambda: replace(self.log.value, catalogue=catalogue)))


def empty_log(catalogue: Catalogue, reading: Reading) -> Log:
    nothing, nobody = np.empty(0, np.int32), Ids(pa.array([], pa.large_string()))
    return Log(users=nobody, catalogue=catalogue, user_indices=nothing, item_indices=nothing, reading=reading)


def digest_of(log: Log) -> str:
    """Of the ids and events, as a file holds them."""
    digest = xxhash.xxh3_128(json.dumps(log.kind_names).encode())
    for name, array in sorted((_history_arrays(log) | arrow_tensors.pack("items", log.items.values)).items()):
        digest.update(f"{name} {array.size}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def digest_of_all(log: Log) -> str:
    """Of all that a model may learn from. Where the order of the rows means nothing, it makes no difference."""
    histories = log.histories
    events = histories.by_item if log.order == "none" else slice(None)
    digest = xxhash.xxh3_128(repr((log.shape, log.kind_names, log.goal, log.order)).encode())
    learnt = {name: column for name, column in histories.columns(events).items() if name != "baskets"}
    for array in (histories.starts, *learnt.values()):
        digest.update(np.ascontiguousarray(array).data)
    described = log.catalogue.attributes | ({} if log.titles is None else {"": log.titles})
    if described:
        digest.update(arrow_tensors.pack_columns(described).data)
    return digest.hexdigest()


def to_tensors(model: SavedModel) -> tuple[Arrays, dict[str, str]]:
    log, catalogue = model.log.value, model.catalogue
    arrays = {WEIGHTS + name: array for name, array in model.weights.items()}
    arrays |= arrow_tensors.pack("items", catalogue.ids.values) | _history_arrays(log)
    if catalogue.titles is not None:
        arrays |= arrow_tensors.pack("titles", catalogue.titles)
    if catalogue.attributes:
        arrays["attributes"] = arrow_tensors.pack_columns(catalogue.attributes)
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "library_version": VERSION,
        "model": model.name,
        "options": json.dumps(model.options),
        "reading": model.reading.model_dump_json(),
        "report": model.report.model_dump_json(),
        "trained_users": str(model.n_users),
        "kinds": json.dumps(log.kind_names),
        "for_sharing": json.dumps(model.is_for_sharing),
    }
    return arrays, metadata | ({} if model.data_digest is None else {"data_digest": model.data_digest})


def from_tensors(
    arrays: Arrays, metadata: dict[str, str], read_histories: Callable[[], Arrays], path: object
) -> SavedModel:
    """`arrays` need not have the HISTORY_SECTIONS. Anything that does not fit raises one of Python's usual errors."""
    items = _unpack_ids("items", arrays)
    titles = arrow_tensors.unpack("titles", arrays) if "titles/offsets" in arrays else None
    attributes = arrow_tensors.unpack_columns(arrays["attributes"]) if "attributes" in arrays else {}
    columns = [column for column in (titles, *attributes.values()) if column is not None]
    if not len(items) or any(len(column) != len(items) for column in columns):
        raise ValueError("its catalogue does not fit together")
    catalogue = Catalogue(items, titles, attributes)
    reading = Reading(**json.loads(metadata["reading"]))
    n_users = int(metadata["trained_users"])
    if not 0 <= n_users < 2**31:
        raise ValueError("its count of users is no count")

    def read_log() -> Log:
        with unusable_refused(path):
            return _unpack_log(read_histories(), json.loads(metadata["kinds"]), catalogue, reading, n_users)

    return SavedModel(
        name=metadata["model"],
        options=json.loads(metadata["options"]),
        weights={name.removeprefix(WEIGHTS): array for name, array in arrays.items() if name.startswith(WEIGHTS)},
        catalogue=catalogue,
        reading=reading,
        report=TrainingReport.model_validate_json(metadata["report"]),
        n_users=n_users,
        data_digest=metadata.get("data_digest"),
        log=LazyLog(read_log),
        is_for_sharing=json.loads(metadata["for_sharing"]) is True,
        library_version=metadata["library_version"],
    )


@contextmanager
def unusable_refused(path: object) -> Iterator[None]:
    """For making sense of a file that has a fitting checksum, which does not mean that we wrote it."""
    try:
        yield
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        OverflowError,
        pa.ArrowException,
    ) as error:
        if isinstance(error, GcvqaeError) and str(path) in str(error):
            raise
        raise GcvqaeError(f"{path} does not hold a usable model: {' '.join(str(error).split())[:200]}") from error


def _history_arrays(log: Log) -> Arrays:
    histories = log.histories
    events = {f"events/{name}": column for name, column in histories.columns().items()}
    return arrow_tensors.pack("users", log.users.values) | events | {"events/starts": histories.starts}


def _unpack_ids(name: str, arrays: Arrays) -> Ids:
    values = arrow_tensors.unpack(name, arrays)
    if values.null_count or len(values.unique()) < len(values):
        raise ValueError(f"its {name}' ids are missing or repeat")
    return Ids(values)


def _unpack_log(arrays: Arrays, kind_names: list[str], catalogue: Catalogue, reading: Reading, n_users: int) -> Log:
    users, starts = _unpack_ids("users", arrays), arrays["events/starts"]
    columns: Columns = {name: arrays[f"events/{name}"] for name in COLUMN_TYPES if f"events/{name}" in arrays}
    n_events = len(columns["item_indices"])
    if (
        len(users) not in (0, n_users)
        or (starts.shape, starts.dtype) != ((len(users) + 1,), np.int64)
        or any((column.shape, column.dtype) != ((n_events,), COLUMN_TYPES[name]) for name, column in columns.items())
    ):
        raise ValueError("its ids and events do not fit together")
    check_starts(starts, n_events)
    check_indices(columns["item_indices"], len(catalogue))
    if "times" in columns and not np.fmax.reduce(np.abs(columns["times"]), initial=-1) <= LATEST_TIME:
        raise ValueError("its times are no times")
    if "kinds" in columns and not ((columns["kinds"] >= NO_KIND) & (columns["kinds"] < len(kind_names))).all():
        raise ValueError("an event is of no known kind")
    return Log(
        users=users,
        catalogue=catalogue,
        user_indices=np.arange(len(users), dtype=np.int32).repeat(np.diff(starts)),
        kind_names=tuple(map(str, kind_names)),
        reading=reading,
        is_grouped=True,
        **columns,
    )
