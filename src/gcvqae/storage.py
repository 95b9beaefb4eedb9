"""The model file: one safetensors file. docs/model-file.md describes it."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from gcvqae.data.ids import Ids
from gcvqae.data.log import LATEST_TIME, Log
from gcvqae.errors import GcvqaeError
from gcvqae.io import model_file, tensor_file
from gcvqae.io.files import FilePath, Origin
from gcvqae.io.model_file import FORMAT
from gcvqae.io.tensor_file import Arrays, Metadata
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models import options_for
from gcvqae.models.base import Model
from gcvqae.training.report import TrainingReport

FORMAT_VERSION = 1
_LARGEST = 1e15  # so that no sum of squares overflows


class Contents(NamedTuple):
    model: Model
    log: Log  # distinct pairs, by user; no users if the file is for sharing
    report: TrainingReport


def write(path: FilePath, contents: Contents, origin: Origin) -> model_file.Saved:
    model, log, report = contents
    arrays = {f"weights/{name}": weights.cpu().numpy() for name, weights in model.state_dict().items()}
    arrays |= _pack("users", log.users.values) | _pack("items", log.items.values)
    if log.titles is not None:
        arrays |= _pack("titles", log.titles.fill_null(""))
    starts = np.searchsorted(log.user_codes, np.arange(len(log.users) + 1, dtype=np.int32))
    events = {"starts": starts, "items": log.item_codes, "likes": log.likes, "times": log.times}
    arrays |= {f"histories/{name}": column for name, column in events.items() if column is not None}
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "model": model.options.name,
        "options": model.options.model_dump_json(),
        "trained_users": str(model.n_users),
        "report": report.model_dump_json(),
    }
    return model_file.write(path, arrays, metadata, origin)


def read(path: FilePath) -> tuple[Contents, str]:
    """The contents, on the CPU, and their checksum."""
    if not Path(path).expanduser().is_file():
        raise GcvqaeError(f"There is no model file {path}.")

    def check_format(metadata: Metadata) -> None:
        if metadata.get("format") != FORMAT:
            raise GcvqaeError(f"{path} is a safetensors file, but not a gcvqae model.")
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise GcvqaeError(
                f"{path} has format version {version}, and this gcvqae reads up to {FORMAT_VERSION}. Upgrade it."
            )

    arrays, metadata = tensor_file.read(path, check_format)
    try:
        return _unpack_contents(metadata, arrays), metadata["checksum"]
    except (ValueError, KeyError, TypeError, IndexError, RuntimeError, OverflowError, pa.ArrowException) as error:
        raise GcvqaeError(f"{path} does not hold a usable model: {' '.join(str(error).split())[:200]}") from error


def _unpack_contents(metadata: Metadata, arrays: Arrays) -> Contents:
    users, items = Ids(_unpack("users", arrays)), Ids(_unpack("items", arrays))
    titles = _unpack("titles", arrays) if "titles/bytes" in arrays else None
    starts, item_codes = arrays["histories/starts"], arrays["histories/items"]
    likes, times = arrays.get("histories/likes"), arrays.get("histories/times")
    SparseRows(torch.from_numpy(starts), torch.from_numpy(item_codes), torch.empty(len(item_codes)), len(items)).check()
    trained_users = int(metadata["trained_users"])
    if not (
        len(users) == len(starts) - 1
        and len(users) in (0, trained_users)
        and (titles is None or len(titles) == len(items))
        and (likes is None or (likes.shape, likes.dtype) == (item_codes.shape, np.bool_))
        and (times is None or (times.shape, times.dtype) == (item_codes.shape, np.float64))
    ):
        raise ValueError("its ids and histories do not fit together")
    if len(items) == 0 or any(len(ids.values.unique()) < len(ids) for ids in (users, items)):
        raise ValueError("its ids are missing or repeat")
    if times is not None and len(times) and not np.fmax.reduce(np.abs(times)) <= LATEST_TIME:
        raise ValueError("its times are no times")
    if titles is not None:
        titles = pc.if_else(pc.equal(titles, ""), None, titles)
    user_codes = np.repeat(np.arange(len(users), dtype=np.int32), np.diff(starts))
    if ((item_codes[1:] <= item_codes[:-1]) & (user_codes[1:] == user_codes[:-1])).any():
        raise ValueError("a history is out of order")
    log = Log(users, items, user_codes, item_codes, likes, times, titles=titles)
    report = TrainingReport.model_validate_json(metadata["report"])
    if not (np.diff([-LATEST_TIME, *report.clock, LATEST_TIME]) >= 0).all():
        raise ValueError("its clock does not run forwards")
    return Contents(_unpack_model(metadata, arrays, len(items)), log, report)


def _unpack_model(metadata: Metadata, arrays: Arrays, n_items: int) -> Model:
    options = options_for(metadata["model"], json.loads(metadata["options"]))
    if None in options.model_dump().values():
        raise ValueError("an option has no value")
    with torch.device("meta"):  # so that options cannot ask for more memory than the file's weights take
        model = options.build(int(metadata["trained_users"]), n_items)
    weights = {name[8:]: torch.from_numpy(array) for name, array in arrays.items() if name.startswith("weights/")}
    if any(name in weights and weights[name].dtype != kept.dtype for name, kept in model.state_dict().items()):
        raise ValueError("a weight has the wrong type")
    model.load_state_dict(weights, assign=True)
    if not all(abs(end) < _LARGEST for weight in weights.values() if weight.numel() for end in weight.aminmax()):
        raise ValueError("a weight is NaN or huge")
    if model.item_counts.min() < 0 or model.item_counts.max() < 1:
        raise ValueError("its item counts are no counts")
    model.settle()
    return model


def _pack(name: str, values: pa.Array) -> Arrays:
    if pa.types.is_integer(values.type):
        return {f"{name}/integers": values.to_numpy()}
    _, offset_buffer, characters = (text := values.cast(pa.large_string())).buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[text.offset : text.offset + len(text) + 1]
    used = np.frombuffer(characters or b"", np.uint8)[offsets[0] : offsets[-1]]
    return {f"{name}/offsets": offsets - offsets[0], f"{name}/bytes": used}


def _unpack(name: str, arrays: Arrays) -> pa.Array:
    if f"{name}/integers" in arrays:
        values = pa.array(arrays[f"{name}/integers"])
        if not pa.types.is_integer(values.type):
            raise ValueError(f"the {name} are not integers")
        return values
    offsets, characters = arrays[f"{name}/offsets"], arrays[f"{name}/bytes"]
    text = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, *map(pa.py_buffer, (offsets, characters))])
    text.validate(full=True)
    return text
