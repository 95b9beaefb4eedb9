"""A file's bytes as text, unpacked if they are compressed."""

import codecs
import io
import lzma
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TextIO

import pyarrow as pa

from gcvqae.errors import GcvqaeError

OpenBytes = Callable[[], pa.NativeFile]
OpenText = Callable[[], AbstractContextManager[TextIO]]

BLOCK_SIZE = 1 << 20
LONGEST_LINE = 1 << 24
_SAMPLED_BYTES, _MOST_SAMPLED_BLOCKS = 1 << 17, 64
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": partial(pa.CompressedInputStream, compression="gzip"),
    rb"BZh[1-9]1AY&SY": partial(pa.CompressedInputStream, compression="bz2"),
    rb"\x28\xb5\x2f\xfd": partial(pa.CompressedInputStream, compression="zstd"),
    rb"\xfd7zXZ": lzma.open,
}
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16", codecs.BOM_UTF8[:2]: "utf-8-sig"}


def _unpacked(file: pa.NativeFile) -> Any:
    start = file.read(10)
    file.seek(0)
    return next((unpack(file) for mark, unpack in _UNPACKERS.items() if re.match(mark, start)), file)


@contextmanager
def open_text(open_bytes: OpenBytes, encoding: str | None) -> Iterator[TextIO]:
    with open_bytes() as file:
        stream = io.BufferedReader(_unpacked(file), BLOCK_SIZE)
        yield io.TextIOWrapper(stream, _ENCODINGS.get(stream.peek(2)[:2], encoding or "utf-8"), newline="")


def rough_lines(open_bytes: OpenBytes) -> int:
    """By its start, so that a small file that unpacks to more than fits is refused at once. It errs low."""
    with open_bytes() as file:
        stream, n_lines = _unpacked(file), 0
        for _ in range(_MOST_SAMPLED_BLOCKS):
            block = stream.read(BLOCK_SIZE)
            n_lines += block.count(b"\n")
            if not block or file.tell() >= _SAMPLED_BYTES:
                break
        return int(n_lines * file.size() // max(file.tell(), 1))


def next_line(text: TextIO) -> str:
    line = text.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise GcvqaeError(f"The file has a line of over {LONGEST_LINE >> 20} MB, which is no row of a log.")
    return line


def blocks_of_lines(text: TextIO) -> Iterator[str]:
    while block := text.read(BLOCK_SIZE) + next_line(text):
        yield block
