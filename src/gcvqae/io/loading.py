"""Opening a model file of any released format."""

from functools import partial

import numpy as np

from gcvqae.errors import GcvqaeError
from gcvqae.io import version_1
from gcvqae.io.files import FilePath
from gcvqae.io.saved_model import (
    FORMAT,
    FORMAT_VERSION,
    HISTORY_SECTIONS,
    WEIGHTS,
    SavedModel,
    from_tensors,
    unusable_refused,
)
from gcvqae.io.tensor_file import TensorFile
from gcvqae.support.places import place_of

_LARGEST_WEIGHT = 1e15  # so that no sum of squares overflows
_HELD_HISTORY_BYTES = 2**25  # up to this, holding them costs less than depending on the file


def read_model(path: FilePath) -> tuple[SavedModel, str]:
    """The file's contents and its checksum. All of it is checked now, and large histories are read again if wanted."""
    path = place_of(path)
    if not path.is_file():
        raise GcvqaeError(f"There is no model file {path}.")
    file = TensorFile(path)
    if file.metadata.get("format") != FORMAT:
        raise GcvqaeError(f"{path} is a safetensors file, but not a gcvqae model.")
    with unusable_refused(path):
        version = int(file.metadata["format_version"])
        if version > FORMAT_VERSION:
            raise GcvqaeError(
                f"{path} has format version {version}, and this gcvqae reads up to {FORMAT_VERSION}. Upgrade it."
            )
        metadata, of_histories = file.metadata, [name for name in file.sizes if name.startswith(HISTORY_SECTIONS)]
        if version == 1:
            arrays, metadata = version_1.migrated(file.read_all(checksum=version_1.checksum), metadata)
            for name, array in arrays.items():
                _refuse_wild_weights(name, array)
        else:
            is_large = sum(file.sizes[name] for name in of_histories) > _HELD_HISTORY_BYTES
            arrays = file.read_all(leave=of_histories if is_large else (), inspect=_refuse_wild_weights)
        held = {name: array for name, array in arrays.items() if name.startswith(HISTORY_SECTIONS)}
        read_histories = held.copy if held else partial(file.read_again, of_histories)
        return from_tensors(arrays, metadata, read_histories, path), metadata["checksum"]


def _refuse_wild_weights(name: str, values: np.ndarray) -> None:
    is_checked = name.startswith(WEIGHTS) and values.dtype.kind == "f" and values.size
    if is_checked and not -_LARGEST_WEIGHT < float(values.min()) <= float(values.max()) < _LARGEST_WEIGHT:
        raise ValueError("a weight is NaN or huge")
