"""Who may read a file, and a record of that for each file that is read."""

import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from gcvqae.support.places import Url

# Those who may read a file besides its owner: ("user" or "group", its number), or None for everyone.
Readers = frozenset[tuple[str, int]] | None
OWNER_ONLY: Readers = frozenset()
_ACL = "system.posix_acl_access"
_ACL_USER, _ACL_OWNING_GROUP, _ACL_GROUP = 2, 4, 8


def readers_of(path: Path) -> Readers:
    status = path.stat()
    if status.st_mode & stat.S_IROTH:
        return None
    if not status.st_mode & stat.S_IRGRP:  # with an access control list, this bit is its mask
        return OWNER_ONLY
    readers = set()
    for tag, permissions, number in _access_list(path) or [(_ACL_OWNING_GROUP, os.R_OK, 0)]:
        if tag in (_ACL_USER, _ACL_OWNING_GROUP, _ACL_GROUP) and permissions & os.R_OK:
            kind = "user" if tag == _ACL_USER else "group"
            readers.add((kind, status.st_gid if tag == _ACL_OWNING_GROUP else number))
    return frozenset(readers)


def _access_list(path: Path) -> list[tuple[int, int, int]]:
    if sys.platform == "linux":
        with suppress(OSError):  # most files have none
            return list(struct.iter_unpack("<HHI", os.getxattr(path, _ACL)[4:]))
    return []


def drop_access_list(path: Path) -> None:
    if sys.platform == "linux" and _access_list(path):
        os.removexattr(path, _ACL)


def are_among(readers: Readers, allowed: Readers) -> bool:
    return allowed is None or (readers is not None and readers <= allowed)


class SourceFile(str):
    """An absolute path or a URL that remembers who could read the file then, in case it is moved or deleted later."""

    readers: Readers = OWNER_ONLY

    @classmethod
    def at(cls, path: Path | Url) -> SourceFile:
        if isinstance(path, Url):  # its readers are no users of this machine
            source = cls(path)
            source.readers = None
            return source
        source = cls(path.absolute())
        with suppress(OSError):  # a file that has gone counts as private
            if not stat.S_ISREG(path.stat().st_mode):  # a pipe's mode says nothing about what comes through it
                source.readers = None
            elif path.stat().st_mode & stat.S_IRGRP:  # or else its group is shut out, even if others are not
                source.readers = readers_of(path)
        return source


_opened: ContextVar[list[SourceFile]] = ContextVar("opened")


def note_reading(path: Path | Url) -> SourceFile:
    source = SourceFile.at(path)
    _opened.get([]).append(source)
    return source


@contextmanager
def files_read() -> Iterator[list[SourceFile]]:
    """Fills with every file that this thread opens as a table, whatever form its name was given in."""
    files: list[SourceFile] = []
    token = _opened.set(files)
    try:
        yield files
    finally:
        _opened.reset(token)
