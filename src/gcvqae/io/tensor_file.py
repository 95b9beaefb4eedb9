"""A safetensors file with a checksum, written atomically. Model files and checkpoints are both such files.

Reading is ours, since the library's takes five times as long: it is serial, and it copies onto small pages. Nothing is
mapped, because a mapped file that someone overwrites would crash the process.
"""

import hashlib
import io
import json
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import xxhash

from gcvqae.errors import GcvqaeError
from gcvqae.io.files import NOWHERE, FilePath, Origin, replacing
from gcvqae.kernels.arrays import Arrays
from gcvqae.support.places import BucketPath, Place, place_of
from gcvqae.support.threads import parallel_map

Metadata = dict[str, str]

LARGEST_HEADER = 100_000_000  # safetensors' own limit
_LINE_BYTES = 64
_BLOCK_BYTES = 2**22
_SERIAL_BYTES = 2**28  # below this, threads take longer to start than they save
_TYPES = {
    "BOOL": "bool",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class _Entry(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    start: int  # in the file


def write(path: FilePath, arrays: Arrays, metadata: Metadata, origin: Origin = NOWHERE) -> str:
    """Returns the checksum."""
    import safetensors.numpy

    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    digest = checksum(metadata, arrays)
    with replacing(path, origin) as scratch:
        try:
            safetensors.numpy.save_file(arrays, scratch, metadata | {"checksum": digest})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
    return digest


def read(path: FilePath) -> tuple[Arrays, Metadata]:
    file = TensorFile(path)
    return file.read_all(), file.metadata


def checksum(metadata: Metadata, arrays: Arrays) -> str:
    def digests_of(array: np.ndarray) -> list[str]:
        content = _bytes_of(array)
        return [
            xxhash.xxh3_128_hexdigest(content[start : start + _BLOCK_BYTES].data) for start in _blocks(array.nbytes)
        ]

    layout = {name: (array.dtype.name, array.shape, digests_of(array)) for name, array in arrays.items()}
    return _checksum(metadata, layout)


def _checksum(metadata: Metadata, layout: dict[str, tuple[str, tuple[int, ...], list[str]]]) -> str:
    signed = {key: value for key, value in metadata.items() if key != "checksum"}
    return hashlib.sha256(json.dumps([signed, layout], sort_keys=True).encode()).hexdigest()


def _blocks(size: int) -> range:
    return range(0, size, _BLOCK_BYTES)


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _opened(path: Place) -> io.FileIO:
    """A bucket's object is first copied to a file that has no name."""
    if not isinstance(path, BucketPath):
        return path.open("rb", buffering=0)
    copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (the caller closes it)
    path.download(copy)
    copy.seek(0)
    return copy


class TensorFile:
    """It stays open, so a file that is renamed over it changes nothing."""

    def __init__(self, path: FilePath) -> None:
        self.path, self._seeking = place_of(path), threading.Lock()
        self._digests: dict[str, list[str]] = {}
        try:
            self._file = _opened(self.path)
            weakref.finalize(self, self._file.close)
            self._read_header()
        except GcvqaeError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            reason = getattr(error, "strerror", None) or error
            raise GcvqaeError(
                f"{self.path} is not a gcvqae model file, or it is cut short or damaged ({reason})."
            ) from error

    def _read_header(self) -> None:
        header_size = int.from_bytes(self._file.read(8), "little")
        if header_size > LARGEST_HEADER:
            raise ValueError("it has no header")
        header = json.loads(self._file.read(header_size).decode())
        self.metadata: Metadata = header.pop("__metadata__", {})
        if not all(isinstance(value, str) for value in self.metadata.values()):
            raise ValueError("its metadata is not text")
        self.sizes: dict[str, int] = {}  # in bytes
        self._entries: dict[str, _Entry] = {}
        data_size = 0
        for name, entry in sorted(header.items(), key=lambda named: named[1]["data_offsets"]):
            dtype, shape = np.dtype(_TYPES[entry["dtype"]]), tuple(entry["shape"])
            if not all(type(length) is int and 0 <= length < 2**40 for length in shape) or len(shape) > 8:
                raise ValueError("a shape is no shape")
            self.sizes[name] = dtype.itemsize * math.prod(shape)
            if entry["data_offsets"] != [data_size, data_size + self.sizes[name]]:
                raise ValueError("its tensors do not follow one another")
            self._entries[name] = _Entry(dtype, shape, 8 + header_size + data_size)
            data_size += self.sizes[name]
        if 8 + header_size + data_size != os.fstat(self._file.fileno()).st_size:
            raise ValueError("its size is not what its header says")

    def read_all(
        self,
        leave: Collection[str] = (),
        inspect: Callable[[str, np.ndarray], None] | None = None,
        checksum: Callable[[Metadata, Arrays], str] | None = None,
    ) -> Arrays:
        """Every tensor but those to `leave`, which are only checked. `inspect` sees each block while it is in cache."""
        arrays, self._digests = self._read(self.sizes, leave, inspect)
        layout = {name: (entry.dtype.name, entry.shape, self._digests[name]) for name, entry in self._entries.items()}
        found = checksum(self.metadata, arrays) if checksum else _checksum(self.metadata, layout)
        if found != self.metadata.get("checksum"):
            raise GcvqaeError(f"{self.path} is damaged or was altered: its checksum does not match.")
        return arrays

    def read_again(self, names: Collection[str]) -> Arrays:
        """Tensors that `read_all` left. It uses no other thread."""
        arrays: Arrays = {}
        for name in names:
            arrays[name] = np.empty(self._entries[name].shape, self._entries[name].dtype)
            digests = [self._read_block(name, start, arrays[name]) for start in _blocks(self.sizes[name])]
            if digests != self._digests[name]:
                raise GcvqaeError(f"{self.path} was overwritten after it was loaded. Load it again.")
        return arrays

    def _read(
        self, names: Collection[str], leave: Collection[str], inspect: Callable[[str, np.ndarray], None] | None
    ) -> tuple[Arrays, dict[str, list[str]]]:
        arrays = self._room_for([name for name in names if name not in leave])
        tasks = [(name, start) for name in names for start in _blocks(self.sizes[name])]

        def read_block(task: tuple[str, int]) -> str:
            name, start = task
            return self._read_block(name, start, arrays.get(name), inspect)

        is_large = sum(self.sizes.values()) > _SERIAL_BYTES
        found = parallel_map(read_block, tasks) if is_large else list(map(read_block, tasks))
        digests: dict[str, list[str]] = {name: [] for name in names}
        for (name, _), digest in zip(tasks, found, strict=True):
            digests[name].append(digest)
        return arrays, digests

    def _room_for(self, names: list[str]) -> Arrays:
        """In one buffer, since NumPy asks for huge pages only for a large one. Each array starts on a cache line."""
        lines = {name: -(-self.sizes[name] // _LINE_BYTES) for name in names}
        buffer = np.empty((sum(lines.values()) + 1) * _LINE_BYTES, np.uint8)
        start, arrays = -buffer.ctypes.data % _LINE_BYTES, {}
        for name in names:
            entry = self._entries[name]
            arrays[name] = buffer[start : start + self.sizes[name]].view(entry.dtype).reshape(entry.shape)
            start += lines[name] * _LINE_BYTES
        return arrays

    def _read_block(
        self, name: str, start: int, into: np.ndarray | None, inspect: Callable[[str, np.ndarray], None] | None = None
    ) -> str:
        """Returns the digest of what is there. A short read leaves another one."""
        size = min(_BLOCK_BYTES, self.sizes[name] - start)
        block = np.empty(size, np.uint8) if into is None else _bytes_of(into)[start : start + size]
        offset = self._entries[name].start + start
        if hasattr(os, "preadv"):
            n_read = os.preadv(self._file.fileno(), [block.data], offset)
        else:  # Windows
            with self._seeking:
                self._file.seek(offset)
                n_read = self._file.readinto(block.data)
        if inspect and n_read == size:
            inspect(name, block.view(self._entries[name].dtype))
        return xxhash.xxh3_128_hexdigest(block[:n_read].data)
