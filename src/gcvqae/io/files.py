"""Writing files without ever leaving half of one, or losing an input."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import and_
from pathlib import Path

from gcvqae.errors import GcvqaeError

FilePath = str | os.PathLike[str]
SCRATCH_PATTERN = ".*.part"


def check_output(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Refuse a place that cannot be written, before any work is spent on it."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise GcvqaeError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    if not target.parent.is_dir():
        raise GcvqaeError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise GcvqaeError(f"Cannot write {path}: its folder is read-only.")
    if target.exists() and any(Path(source).exists() and target.samefile(source) for source in inputs):
        raise GcvqaeError(f"{path} is an input, and writing there would destroy it. Give another name.")


@contextmanager
def replacing(path: FilePath, inputs: Iterable[FilePath] = ()) -> Iterator[Path]:
    """A scratch file that takes the place of `path` only once it is whole and on disk."""
    check_output(path, inputs := list(inputs))
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(SCRATCH_PATTERN.replace("*", secrets.token_hex(8)))
    try:
        scratch.touch(mode=target.stat().st_mode if target.exists() else _mode_of(inputs), exist_ok=False)
        mode = (target if target.exists() else scratch).stat().st_mode
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.chmod(mode)
        scratch.replace(target)
    except OSError as error:
        raise GcvqaeError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        scratch.unlink(missing_ok=True)


def _mode_of(inputs: list[FilePath]) -> int:
    """A new file holds what its inputs held, so those who could not read them may not read it."""
    readers = reduce(and_, (Path(source).stat().st_mode for source in inputs if Path(source).is_file()), 0o044)
    return 0o600 | readers | readers >> 1


def looks_like_model_file(path: Path) -> bool:
    """By the way that every safetensors file starts."""
    with path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


def is_meant_as_model(path: Path) -> bool:
    return path.suffix == ".gcvqae" or (path.is_file() and looks_like_model_file(path))
