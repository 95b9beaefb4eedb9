"""Data frames: pandas, Spark, a dict of columns, and any that offers Arrow's stream."""

from typing import Any

import pyarrow as pa

from gcvqae.data.reading.table import RawTable, column_of, with_fields
from gcvqae.errors import GcvqaeError


def is_frame(value: Any) -> bool:
    """Not a series, although that offers the stream too."""
    return hasattr(type(value), "columns") or isinstance(value, pa.RecordBatchReader)


def is_spark_frame(value: Any) -> bool:
    return hasattr(type(value), "sparkSession")


def spark_column(frame: Any, name: str) -> Any:
    """A dot leads to a field, unless it is in a column's own name."""
    parts = [name] if name in frame.columns else name.split(".")
    return frame[".".join("`" + part.replace("`", "``") + "`" for part in parts)]


def open_frame(frame: Any) -> RawTable:
    if is_frame(frame) and hasattr(frame, "iloc"):
        # pandas, a column at a time: one that Arrow cannot hold is then no obstacle.
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        return RawTable(list(map(str, frame.columns)), lambda places: [[column_of(frame.iloc[:, p]) for p in places]])
    if is_spark_frame(frame):
        return with_fields(
            frame.limit(0).toArrow().schema,
            lambda places: [frame.select([spark_column(frame, frame.columns[p]) for p in places]).toArrow().columns],
        )
    if isinstance(frame, dict) and all(hasattr(values, "__len__") for values in frame.values()):
        if len(set(map(len, frame.values()))) > 1:
            raise GcvqaeError("The columns differ in length.")
        frame = {str(name): column_of(values) for name, values in frame.items()}
    try:
        table = pa.table(frame.lazy().collect().to_arrow() if hasattr(type(frame), "lazy") else frame)
    except TypeError, ValueError, pa.ArrowException:
        raise GcvqaeError(
            f"Cannot read this {type(frame).__name__}. Give a path, a URL, a pandas, polars, Spark or Arrow table, "
            "a dict of columns, or a SciPy sparse matrix."
        ) from None
    return with_fields(table.schema, lambda places: [[table.column(place) for place in places]])
