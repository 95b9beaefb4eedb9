"""Telling our model files from others, and replacing one only when nothing is lost by it."""

import json
from dataclasses import replace
from typing import NamedTuple

from gcvqae.errors import GcvqaeError
from gcvqae.io import tensor_file
from gcvqae.io.files import FilePath, Origin, check_output, is_same_file
from gcvqae.io.locks import locked
from gcvqae.io.saved_model import FORMAT
from gcvqae.io.tensor_file import LARGEST_HEADER, Metadata
from gcvqae.io.text import say
from gcvqae.io.working_files import interrupted_of, remove_checkpoints_and_study
from gcvqae.kernels.arrays import Arrays
from gcvqae.support.places import Place, Url, place_of, source_of


class Saved(NamedTuple):
    path: Place  # not the one asked for, if an interrupted model went beside it
    checksum: str
    origin: Origin  # to use from now on


def _starts_as_safetensors(start: bytes) -> bool:
    return start[4:10] == b'\0\0\0\0{"'


def is_meant_as_model(name: FilePath | Url) -> bool:
    """Whether a command that takes a model or a log should open this as a model."""
    path = source_of(name)
    if not isinstance(path, Place):
        return False
    if path.suffix == ".gcvqae" or not path.is_file():
        return path.suffix == ".gcvqae"
    with path.open("rb") as file:
        return _starts_as_safetensors(file.read(10))


def _own_metadata(path: Place) -> Metadata | None:
    """None for a file that is not ours. A model of ours whose header is damaged has no metadata."""
    with path.open("rb") as file:
        start = file.read(10)
        if not _starts_as_safetensors(start):
            is_blank = len(start) < 10 or not any(start)  # what a cut copy or a power cut leaves
            return {} if not start or (is_blank and path.suffix == ".gcvqae") else None
        file.seek(8)
        header = file.read(min(int.from_bytes(start[:8], "little"), LARGEST_HEADER))
    try:
        metadata = json.loads(header).get("__metadata__")
    except ValueError, RecursionError:
        return {} if path.suffix == ".gcvqae" or f'"format":"{FORMAT}"'.encode() in header else None
    return metadata if isinstance(metadata, dict) and metadata.get("format") == FORMAT else None


def _leads_to(places: frozenset[Place], target: Place) -> bool:
    return any(place.resolve() == target for place in places)


def _apart_from(origin: Origin, target: Place) -> Origin:
    """A model may replace the file that it came from, which is then no input."""
    if not target.exists() or not _leads_to(origin.based_on, target):
        return origin
    return replace(origin, files=tuple(file for file in origin.files if not is_same_file(target, file)))


def check_model_output(path: FilePath, origin: Origin) -> None:
    path = place_of(path)
    target = path.resolve()
    check_output(path, _apart_from(origin, target))
    if not target.exists():
        return
    try:
        metadata = _own_metadata(target)
    except OSError as error:
        raise GcvqaeError(
            f"Cannot tell whether {path} is a model, so it is left as it is: {error.strerror}."
        ) from error
    if metadata is None:
        raise GcvqaeError(f"{path} exists and is not a model of gcvqae's, so it is left as it is. Give another name.")
    if "checksum" in metadata and metadata["checksum"] not in origin.checksums and _leads_to(origin.based_on, target):
        raise GcvqaeError(
            f"{path} was replaced after this model was taken from it, and saving would lose that change. "
            "Load it again and repeat the work, or give another name."
        )


def write(path: FilePath, arrays: Arrays, metadata: Metadata, origin: Origin) -> Saved:
    path = place_of(path)
    check_output(path)
    with locked(path):
        check_model_output(path, origin)
        if not (origin.interrupted and _holds_another_model(path, origin)):
            return _write(path, arrays, metadata, origin)
    beside = interrupted_of(path)
    with locked(beside):
        check_model_output(beside, origin)
        saved = _write(beside, arrays, metadata, origin)
    say(f"Training was interrupted, so {path} is left as it is, and the model so far is in {beside}.")
    return saved


def _holds_another_model(path: Place, origin: Origin) -> bool:
    metadata = _own_metadata(path.resolve()) if path.exists() else None
    return bool(metadata and metadata.get("checksum") not in origin.checksums)


def _write(path: Place, arrays: Arrays, metadata: Metadata, origin: Origin) -> Saved:
    target = path.resolve()
    checksum = tensor_file.write(path, arrays, metadata, _apart_from(origin, target))
    after = replace(origin, saved_to=origin.saved_to | {target}, checksums=origin.checksums | {checksum})
    if origin.erases:
        for model in sorted({path.absolute(), target, *origin.based_on}, key=str):
            _remove_working_files(model, spared=origin.based_on | {target})
    return Saved(path, checksum, replace(after, erases=False))


def _remove_working_files(model: Place, spared: frozenset[Place]) -> None:
    removed: list[Place] = [*remove_checkpoints_and_study(model)]
    interrupted = interrupted_of(model)
    if interrupted not in spared and interrupted.is_file() and _own_metadata(interrupted) is not None:
        interrupted.unlink()
        removed.append(interrupted)
    say(*(f"Deleted {place}, which was made from what is now forgotten." for place in removed))
