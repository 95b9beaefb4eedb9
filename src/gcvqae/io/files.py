"""Writing files without leaving half of one, losing an input, or showing it to those who could not read it."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gcvqae.data.log import Log
from gcvqae.errors import GcvqaeError
from gcvqae.io.locks import companion, locked
from gcvqae.support.access import Readers, SourceFile, are_among, drop_access_list, readers_of
from gcvqae.support.places import BucketPath, Place, Url, place_of

FilePath = str | os.PathLike[str] | BucketPath


@dataclass(frozen=True)
class Origin:
    """Where data came from. That decides who may read a file made from it, and which files it may replace."""

    files: tuple[SourceFile, ...] = ()
    # The rest is for models, and `io.model_file` acts on it.
    based_on: frozenset[Place] = frozenset()  # model files that this goes on from
    saved_to: frozenset[Place] = frozenset()
    checksums: frozenset[str] = frozenset()  # what those files held then
    job: str = ""  # the training run, which names its checkpoints
    interrupted: bool = False  # by Ctrl-C, in this process
    erases: bool = False  # whether it has forgotten what the working files beside those may still hold

    def including(self, *sources: Any) -> Origin:
        """With these logs, paths and lists of them too. Anything else, such as ids or a frame, is passed over."""
        added = tuple(_files_in(sources))
        if not added:
            return self
        files = {(file, file.readers): file for file in self.files + added}
        return replace(self, files=tuple(files.values()))

    def loaded(self, path: FilePath, checksum: str) -> Origin:
        model = place_of(path)
        places = {model.absolute(), model.resolve()}  # a link may come to point elsewhere
        origin = self.including(SourceFile.at(model))
        return replace(origin, based_on=self.based_on | places, checksums=self.checksums | {checksum})

    def updated(self, *sources: Any) -> Origin:
        return replace(self.including(*sources), based_on=self.based_on | self.saved_to)

    @property
    def readers(self) -> Readers:
        """Those who could read every one of the files."""
        limits = [file.readers for file in self.files if file.readers is not None]
        return frozenset.intersection(*limits) if limits else None


NOWHERE = Origin()


def _files_in(sources: tuple[Any, ...] | list[Any]) -> Iterator[SourceFile]:
    for source in sources:
        if isinstance(source, SourceFile):
            yield source
        elif isinstance(source, Log):
            for file in source.account.files:
                yield file if isinstance(file, SourceFile) else SourceFile.at(Path(file))
        elif isinstance(source, list | tuple) and not set(map(type, source)) <= {str, int}:  # ids may be many
            yield from _files_in(source)
        elif isinstance(source, Url) or (isinstance(source, Path) and source.exists()):
            yield SourceFile.at(source)


def check_output(path: FilePath, origin: Origin | list[Place] = NOWHERE) -> None:
    """Refuse a place that cannot be written, before any work is spent on it."""
    origin = origin if isinstance(origin, Origin) else NOWHERE.including(origin)
    path = place_of(path)
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise GcvqaeError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    if any(is_same_file(target, file) for file in origin.files):
        raise GcvqaeError(f"{path} is an input, and writing there would destroy it. Give another name.")
    if isinstance(target, BucketPath):
        return  # the bucket's own rules say who may read and write
    if not target.parent.is_dir():
        raise GcvqaeError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK):
        raise GcvqaeError(f"Cannot write {path}: its folder is read-only.")
    if not target.exists():
        return
    readers = readers_of(target)
    for file in origin.files:
        # Keeping the file's permissions would leak, and narrowing them would cut off a server without a word.
        if not are_among(readers, file.readers):
            raise GcvqaeError(
                f"{path} is left as it is, because some who can read it cannot read its source {file}. "
                "Make it as private (chmod go-rwx), delete it, or let the same people read the source."
            )


def is_same_file(target: Place, file: str) -> bool:
    if isinstance(target, BucketPath):
        return str(target) == file
    return target.exists() and os.path.exists(file) and target.samefile(file)  # noqa: PTH110 (never raises)


@contextmanager
def replacing(path: FilePath, origin: Origin = NOWHERE) -> Iterator[Path]:
    """A scratch file that takes the place of `path` only once it is whole and on disk."""
    path = place_of(path)
    check_output(path, origin)
    try:
        with _uploading(path) if isinstance(path, BucketPath) else _replacing_on_disk(path, origin) as scratch:
            yield scratch
    except OSError as error:
        raise GcvqaeError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def _uploading(target: BucketPath) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield Path(folder, "new")
        target.upload(Path(folder, "new"))


@contextmanager
def _replacing_on_disk(path: Path, origin: Origin) -> Iterator[Path]:
    target = path.resolve()
    with locked(path), _scratch_folder(target) as folder:
        scratch = folder / "new"
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        yield scratch
        with scratch.open("rb+") as file:
            if target.exists():
                check_output(path, origin)  # it may have appeared meanwhile
                _copy_access(target, scratch)
            else:
                scratch.chmod(usual_mode)  # the writer may have put a file of its own in its place
                _restrict(scratch, origin.readers)
            os.fsync(file.fileno())
        scratch.replace(target)
        _sync_folder(target.parent)


def make_folder(path: FilePath, origin: Origin) -> None:
    """A folder for results. One that exists stays as it is."""
    folder = place_of(path)
    if isinstance(folder, Path) and not folder.is_dir():  # a bucket has none to make
        folder.mkdir(parents=True, exist_ok=True)
        _restrict(folder, origin.readers)


@contextmanager
def _scratch_folder(target: Path) -> Iterator[Path]:
    """A private folder, since safetensors and xlsxwriter make temporary files of their own beside what they write."""
    folder = companion(target, "part")
    shutil.rmtree(folder, ignore_errors=True)  # we hold the lock, so whoever left this has died
    if folder.exists():
        raise GcvqaeError(f"Cannot write {target}: an unfinished save left {folder}, and its owner must delete that.")
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _restrict(path: Path, allowed: Readers) -> None:
    """Take away as little as will leave only the allowed readers."""
    if allowed is None:
        return
    path.chmod(path.stat().st_mode & ~stat.S_IRWXO)
    for kind, number in sorted(allowed):
        if kind == "group" and not are_among(readers_of(path), allowed):
            with suppress(OSError):  # we are not in that group
                os.chown(path, -1, number)
    if not readers_of(path) or not are_among(readers_of(path), allowed):
        path.chmod(path.stat().st_mode & ~stat.S_IRWXG)


def _copy_access(old: Path, new: Path) -> None:
    before, made = old.stat(), new.stat()
    if made.st_gid != before.st_gid:
        try:
            os.chown(new, -1, before.st_gid)
        except OSError as error:
            if readers_of(old):  # the group decides who reads it
                raise OSError(f"you cannot keep its group ({before.st_gid}). Join that, or delete the file") from error
    drop_access_list(new)  # the folder's default one
    shutil.copystat(old, new)  # the mode, with any access control list and security label
    os.utime(new)
    if made.st_uid != before.st_uid:
        with suppress(OSError):  # only root may
            os.chown(new, before.st_uid, -1)


def _sync_folder(folder: Path) -> None:
    """Until this returns, a power cut can undo a rename."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):  # Windows and some network disks have no way
            raise
