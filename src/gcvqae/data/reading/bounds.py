"""Reading what has no known size, such as compressed text or a pipe, without running out of memory."""

import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeVar

from gcvqae.errors import GcvqaeError
from gcvqae.support import memory

LONGEST_LINE = 1 << 24
GZIP_MARK = b"\x1f\x8b"
_LEAST_BYTES_PER_ROW = 30
_WORK_BYTES_PER_ROW = 20  # reading peaks at about this, plus twice the loaded columns
_ADVICE = "Read a part of the log."

Columns = TypeVar("Columns", bound=list[Any])


def require_room_for(rows: int) -> None:
    memory.require_memory(_LEAST_BYTES_PER_ROW * rows, f"Reading some {rows:,} rows", _ADVICE)


def within_memory(parts: Iterable[Columns]) -> Iterator[Columns]:
    """Runs of rows as Arrow columns, until there are more than the memory that was free at the start can work on."""
    free = memory.free_bytes()
    rows = size = 0
    for columns in parts:
        rows += len(columns[0]) if columns else 0
        size += sum(column.nbytes for column in columns)
        if _WORK_BYTES_PER_ROW * rows + 2 * size > free:
            raise GcvqaeError(
                f"Reading just the first {rows:,} rows needs all of the {memory.in_units(free)} that is free. {_ADVICE}"
            )
        yield columns


def read_pipe(pipe: IO[bytes]) -> bytes:
    free = memory.free_bytes()
    held = io.BytesIO()
    for block in iter(lambda: pipe.read(1 << 20), b""):
        held.write(block)
        if 2 * held.tell() > free:
            raise GcvqaeError(f"More comes through the pipe than {memory.in_units(free)} can hold. Give a file.")
    return held.getvalue()


def rough_gzip_lines(stream: IO[bytes], size: int) -> int:
    """By how far its start unpacks, since the size in a gzip file's trailer wraps round at 4 GB."""
    start = stream.read(1 << 17)
    unpacker = zlib.decompressobj(wbits=31)
    text = unpacker.decompress(start, 1 << 21)
    used = len(start) - len(unpacker.unconsumed_tail) - len(unpacker.unused_data)
    scale = 1 if unpacker.eof else size // max(used, 1)
    return text.count(b"\n") * scale


class Unpacked(io.RawIOBase):
    """A gzip stream that refuses an endless line, since a line is held whole."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.file = gzip.GzipFile(fileobj=stream)
        self.line_length = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self.file.read(min(len(buffer), LONGEST_LINE))
        last_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
        if last_end < 0:
            self.line_length += len(block)
        else:
            self.line_length = len(block) - last_end
        if self.line_length > LONGEST_LINE:
            raise GcvqaeError(f"The file unpacks to a line of over {LONGEST_LINE >> 20} MB, which is no row of a log.")
        buffer[: len(block)] = block
        return len(block)
