"""Lists for every user of a Spark frame. It needs the `spark` extra."""

import atexit
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.ids import text_array
from gcvqae.data.reading.columns import choose_columns, find_column
from gcvqae.data.reading.frames import is_spark_frame, open_frame, spark_column
from gcvqae.data.reading.item_lists import filter_options, names_users
from gcvqae.data.reading.names import ROLES
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.recalling import recalled
from gcvqae.errors import EmptyLogError, GcvqaeError, require
from gcvqae.io import tensor_file
from gcvqae.io.files import FilePath
from gcvqae.io.saved_model import LazyLog, empty_log, to_tensors
from gcvqae.recommender import Recommender, load
from gcvqae.scoring.filters import Filter, NamedItems
from gcvqae.scoring.lookups import USER_PARTS

_EVENTS_PER_STEP = 2_000_000
# Columns that we add for the shuffle.
_USER, _ROW, _SOURCE, _LISTED = (f"gcvqae {name}" for name in ("user", "row", "source", "listed"))
_EVENTS = -1  # as a source; the filters' frames count from 0


def recommend(
    model: Recommender | FilePath,
    events: Any,
    *,
    k: int = 10,
    allow: Any = None,
    deny: Any = None,
    only: Any = None,
    except_: Any = None,
    max_per: Any = None,
    include_seen: bool = False,
    variety: float = 0.0,
    **reading: Any,
) -> Any:
    """A Spark frame of the lists that `model.recommend(history=events)` would give. No event reaches the driver.

    `k`, the rules, `include_seen` and `variety` are those of `Recommender.recommend`.

    Args:
        model: A `Recommender`, or its file.
        events: A Spark frame with each user's history.
        allow: As in `Recommender.recommend`, or a Spark frame. One of users and items stays in Spark.
        deny: The same.
        reading: Options of `gcvqae.read`, where those of the model's own log do not fit `events`.
    """
    conversion = require("pyspark.sql.pandas.types", "spark")
    if not is_spark_frame(events):
        raise GcvqaeError("The events must be a Spark frame. For anything else, use model.recommend(history=...).")
    model = model if isinstance(model, Recommender) else load(model)
    request = {"k": k, "only": only, "except_": except_, "max_per": max_per}
    request |= {"include_seen": include_seen, "variety": variety}
    one_list = model.recommend(history=text_array([]), **request).table  # a mistake is refused now, and not by a task

    rows, reading = _event_rows(model, events, reading)
    named, frames = _filters(model, {"allow": allow, "deny": deny})
    for source, (_, frame) in enumerate(frames):
        rows = rows.unionByName(_filter_rows(model, frame, source), allowMissingColumns=True)

    schema = one_list.schema.set(0, pa.field("user_id", _type_of_ids(rows.schema[reading["user_column"]])))
    spark_schema = conversion.from_arrow_schema(pa.schema([(field.name, field.type) for field in schema]))
    job = _Job(_shipped(model, events.sparkSession), reading, request, named, [kind for kind, _ in frames], schema)
    by_user = rows.repartition(_USER).sortWithinPartitions(_USER, _ROW)
    return by_user.mapInArrow(job.lists, spark_schema)


def _event_rows(model: Recommender, events: Any, reading: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The columns that count, and options that leave nothing for a task to guess from its own share of them."""
    from pyspark.sql import functions

    table = open_frame(events)
    options = recalled(ReadOptions(**reading), model.resolver.reading, table)
    if options.layout not in (None, "table") or options.min_user_items or options.min_item_users or options.items:
        raise GcvqaeError("In Spark, a row is one event. Apply --layout, --items and minimum counts when training.")
    roles = choose_columns(table, options.model_copy(update={"title_column": "none"}))
    if {"rating", "value"} & set(roles) and options.min_rating is None and model.resolver.reading.min_rating is None:
        raise GcvqaeError("The model's own log had no ratings. Give min_rating, or rating_column='none'.")
    places = {*roles.values(), *(find_column(table, condition.column, "where") for condition in options.conditions)}
    names = [table.names[place] for place in sorted(places)]
    rows = events.select(
        *(spark_column(events, name).alias(name) for name in names),
        _as_text(spark_column(events, table.names[roles["user"]])).alias(_USER),
        functions.monotonically_increasing_id().alias(_ROW),  # the shuffle would lose the order of a user's rows
        functions.lit(_EVENTS).alias(_SOURCE),
    )
    chosen = {f"{role}_column": table.names[place] for role, place in roles.items() if role in ROLES}
    return rows, reading | chosen | {"title_column": "none"}


def _as_text(ids: Any) -> Any:
    """One spelling for each id, so that a filter's 17 meets the events' "17" or 17.0."""
    from pyspark.sql import functions

    text = ids.cast("string")
    is_whole_float = text.rlike(r"^-?\d+\.(0+|\d+E\d+)$")
    return functions.when(is_whole_float, text.try_cast("decimal(38, 0)").cast("string")).otherwise(text)


def _type_of_ids(column: Any) -> pa.DataType:
    is_integer = column.dataType.typeName() in ("byte", "short", "integer", "long")
    return pa.int64() if is_integer else pa.string()


def _filters(model: Recommender, given: dict[str, Any]) -> tuple[dict[str, NamedItems], list[tuple[str, Any]]]:
    """What the driver can resolve, by kind of filter, and the Spark frames of users and items with their kinds."""
    named, frames = {}, []
    for kind, sources in given.items():
        members = sources if isinstance(sources, list | tuple) else [sources]
        per_user = [each for each in members if is_spark_frame(each) and _is_per_user(model, each)]
        others = [each for each in members if not any(each is frame for frame in per_user)]
        resolved = Filter(model.resolver, kind)
        if sources is not None and (others or not per_user):
            resolved.add(others if isinstance(sources, list | tuple) else sources)
        named[kind] = resolved.named
        frames += [(kind, frame) for frame in per_user]
    return named, frames


def _is_per_user(model: Recommender, frame: Any) -> bool:
    table = open_frame(frame)
    return names_users(table, filter_options(table, model.resolver.reading))


def _filter_rows(model: Recommender, frame: Any, source: int) -> Any:
    from pyspark.sql import functions

    table = open_frame(frame)
    roles = choose_columns(table, filter_options(table, model.resolver.reading))
    user, item = (spark_column(frame, table.names[roles[role]]) for role in ("user", "item"))
    return frame.select(
        _as_text(user).alias(_USER), _as_text(item).alias(_LISTED), functions.lit(source).alias(_SOURCE)
    )


@cache
def _shipping_folder() -> Path:
    """Spark serves a file from where it lies, for as long as any task may ask for it."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return Path(folder.name)


def _shipped(model: Recommender, session: Any) -> str:
    """The name under which each worker finds the model, which goes without its stored users."""
    model.build_indexes(of_users=False)
    weights = {name: array for name, array in model.saved.weights.items() if not name.startswith(USER_PARTS)}
    saved = replace(model.saved, weights=weights, log=LazyLog.of(empty_log(model.catalogue, model.saved.reading)))
    arrays, metadata = to_tensors(saved)
    path = _shipping_folder() / f"{tensor_file.checksum(metadata, arrays)}.gcvqae"
    if not path.exists():
        tensor_file.write(path, arrays, metadata)
    if not any(file.endswith(path.name) for file in session.sparkContext.listFiles):
        session.sparkContext.addFile(str(path))
    return path.name


@cache
def _on_this_worker(name: str) -> Recommender:
    from pyspark import SparkFiles

    return load(SparkFiles.get(name))


@dataclass(frozen=True)
class _Job:
    """What every task needs."""

    model_name: str
    reading: dict[str, Any]
    request: dict[str, Any]
    named: dict[str, NamedItems]
    kinds_of_frames: list[str]
    schema: pa.Schema

    def lists(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        model = _on_this_worker(self.model_name)
        for rows in _whole_users(batches):
            events = rows.filter(pc.equal(rows[_SOURCE], _EVENTS))
            own_columns = [name for name in rows.column_names if name not in (_USER, _ROW, _SOURCE, _LISTED)]
            try:
                history = model.resolver.read(events.select(own_columns), **self.reading)
            except EmptyLogError:
                continue
            filters: dict[str, Any] = {kind: self._filter(model, kind, rows) for kind in self.named}
            for table in model.recommend_in_parts(history=history, **filters, **self.request):
                yield from table.cast(self.schema).to_batches()

    def _filter(self, model: Recommender, kind: str, rows: pa.Table) -> NamedItems:
        combined = Filter(model.resolver, kind)
        combined.add(self.named[kind])
        for source in [place for place, its_kind in enumerate(self.kinds_of_frames) if its_kind == kind]:
            listed = rows.filter(pc.equal(rows[_SOURCE], source))
            combined.add_pairs(listed[_USER], listed[_LISTED])
        return combined.named


def _whole_users(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Rows that come sorted by user, in steps of bounded size that split nobody."""
    held: list[pa.RecordBatch] = []
    n_held = 0
    for batch in batches:
        n_held += len(batch)
        users = batch[_USER]
        last_starts_at = pc.index(users, users[-1]).as_py() if n_held >= _EVENTS_PER_STEP else 0
        if last_starts_at > 0:
            yield pa.Table.from_batches([*held, batch[:last_starts_at]])
            held, batch, n_held = [], batch[last_starts_at:], len(batch) - last_starts_at
        held.append(batch)
    if held:
        yield pa.Table.from_batches(held)
