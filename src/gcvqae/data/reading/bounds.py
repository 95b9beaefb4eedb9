"""Reading what has no known size, such as compressed text or a pipe, without running out of memory."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import numpy as np
import pyarrow as pa

from gcvqae.errors import GcvqaeError
from gcvqae.support import memory

_MAX_THREADS = 8  # one thread feeds them, and keeps no more than these busy
_LEAST_BYTES_PER_ROW = 30
_WORK_BYTES_PER_ROW = 20  # reading peaks at about this, plus twice the loaded columns
_ADVICE = "Read a part of the log."


def require_room_for(rows: int) -> None:
    memory.require_memory(_LEAST_BYTES_PER_ROW * rows, f"Reading some {rows:,} rows", _ADVICE)


def within_memory[Part](parts: Iterable[Part], columns_of: Callable[[Any], list[Any]] = list) -> Iterator[Part]:
    """Runs of rows as Arrow columns, until there are more than the memory that was free at the start can work on."""
    free = memory.free_bytes()
    rows = size = 0
    for part in parts:
        columns = columns_of(part)
        rows += len(columns[0]) if columns else 0
        size += sum(column.nbytes for column in columns)
        if _WORK_BYTES_PER_ROW * rows + 2 * size > free:
            raise GcvqaeError(
                f"Reading just the first {rows:,} rows needs all of the {memory.in_units(free)} that is free. {_ADVICE}"
            )
        yield part


def read_pipe(pipe: IO[bytes]) -> bytes:
    free = memory.free_bytes()
    held = io.BytesIO()
    for block in iter(lambda: pipe.read(1 << 20), b""):
        held.write(block)
        if 2 * held.tell() > free:
            raise GcvqaeError(f"More comes through the pipe than {memory.in_units(free)} can hold. Give a file.")
    return held.getvalue()


def in_parallel[Part](parse: Callable[[str], Part], blocks: Iterator[str]) -> Iterator[Part]:
    """Like `Executor.map`, but holding only a few blocks at a time."""
    threads = min(pa.cpu_count(), _MAX_THREADS)
    # Once it has freed a large array, glibc keeps each block's scratch memory instead of faulting it in again.
    np.empty(30 << 20, np.uint8)
    pending: deque[Future[Part]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            pending.append(pool.submit(parse, block))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
