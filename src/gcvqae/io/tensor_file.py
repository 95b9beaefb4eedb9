"""A safetensors file with a checksum, written atomically. Model files and checkpoints are both such files."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from gcvqae.errors import GcvqaeError
from gcvqae.io.files import NOWHERE, FilePath, Origin, replacing

Arrays = dict[str, np.ndarray]
Metadata = dict[str, str]


def write(path: FilePath, arrays: Arrays, metadata: Metadata, origin: Origin = NOWHERE) -> str:
    """Returns the checksum."""
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    digest = checksum(metadata, arrays)
    with replacing(path, origin) as scratch:
        try:
            safetensors.numpy.save_file(arrays, scratch, metadata | {"checksum": digest})
        except SafetensorError as error:
            raise OSError(str(error)) from error
    return digest


def read(path: FilePath, check: Callable[[Metadata], object] = len) -> tuple[Arrays, Metadata]:
    """`check` sees the metadata first, so that a foreign file is refused before it is read."""
    try:
        # Reading, not mapping: a mapped file that someone overwrites would crash the process.
        with safe_open(Path(path).expanduser(), "numpy", backend="pread") as file:
            metadata = dict(file.metadata() or {})
            check(metadata)
            arrays = {name: file.get_tensor(name).copy() for name in file.offset_keys()}  # onto huge pages
    except GcvqaeError:
        raise
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise GcvqaeError(f"{path} is not a gcvqae model file, or it is cut short or damaged ({error}).") from error
    if metadata.get("checksum") != checksum(metadata, arrays):
        raise GcvqaeError(f"{path} is damaged or was altered: its checksum does not match.")
    return arrays, metadata


def checksum(metadata: Metadata, arrays: Arrays) -> str:
    signed = {key: value for key, value in metadata.items() if key != "checksum"}
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([signed, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).data)
    return digest.hexdigest()
