"""Where a file or table is: on a disk, in a bucket or in a database. A URL is never shown with its password."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, quote, unquote, urlencode

from gcvqae.errors import GcvqaeError

# People paste passwords unescaped, so one runs to the last @. After host:port/, an @ belongs to a setting.
_URL = re.compile(
    r"(?is)(?P<scheme>[a-z][a-z0-9]+)(\+\w+)?://"
    r"((?P<user>[^:/]*)(:(?!\d+/[^@]*\?)(?P<password>.*))?@)?(?P<location>[^?]*)(\?(?P<settings>.*))?"
)
_BUCKET_SCHEMES = ("s3", "s3a", "gs", "gcs")
_DATABASE_SCHEMES = ("postgresql", "postgres", "sqlite")
_GCS_PATIENCE = {"retry_limit_seconds": "15"}  # Arrow's own is a quarter of an hour
_BYTES_PER_REQUEST = 1 << 25
_CAUSES = {
    "NETWORK_CONNECTION|curlCode|CURL error|Retry policy exhausted": "its server cannot be reached",
    "ACCESS_DENIED|SIGNATURE|ACCESS_KEY|PERMISSION_DENIED|UNAUTHENTICATED": "access is refused. Check the credentials",
}


@dataclass(frozen=True, repr=False)
class Url:
    scheme: str
    location: str  # a host and a database, or a bucket and a key
    user: str = field(default="", compare=False)
    password: str = field(default="", compare=False)
    settings: dict[str, str] = field(default_factory=dict, compare=False)  # these may hold a password too

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.location}"

    def with_secrets(self) -> str:
        """For the library that connects, and for nothing else."""
        login = quote(self.user, safe="") + (f":{quote(self.password, safe='')}" if self.password else "")
        settings = f"?{urlencode(self.settings, quote_via=quote)}" if self.settings else ""
        return f"{self.scheme}://{login}{'@' if login else ''}{self.location}{settings}"


class _Status(NamedTuple):
    st_size: int
    st_mtime_ns: int


class BucketPath(Url):
    """An object or a prefix in S3 or GCS, with as much of `pathlib.Path` as we use."""

    @property
    def filesystem(self) -> Any:
        settings = _GCS_PATIENCE | self.settings if self.scheme == "gs" else self.settings
        with self._explained():
            return _filesystem(replace(self, location=self._bucket, settings=settings).with_secrets())

    @property
    def parts(self) -> tuple[str, ...]:
        return self._pure.parts

    @property
    def name(self) -> str:
        return self._pure.name

    @property
    def stem(self) -> str:
        return self._pure.stem

    @property
    def suffix(self) -> str:
        return self._pure.suffix

    @property
    def parent(self) -> Self:
        return self.at(self._pure.parent)

    def at(self, location: str | PurePosixPath) -> Self:
        """Another object, reached with the same credentials."""
        return replace(self, location=str(location))

    def __truediv__(self, name: str) -> Self:
        return self.at(self._pure / name)

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def resolve(self) -> Self:
        return self

    absolute = resolve

    def exists(self) -> bool:
        return self._info().type.name != "NotFound"

    def is_file(self) -> bool:
        return bool(self._info().is_file)

    def is_dir(self) -> bool:
        return self._info().type.name == "Directory"

    def stat(self) -> _Status:
        info = self._info()
        if not info.is_file:
            raise FileNotFoundError(f"There is no file {self}.")
        return _Status(info.size, info.mtime_ns)

    def glob(self, pattern: str) -> list[Self]:
        """The files below this prefix that match."""
        from pyarrow.fs import FileSelector

        below = FileSelector(self.location, allow_not_found=True, recursive="/" in pattern or "**" in pattern)
        with self._explained():
            found = [info.path for info in self.filesystem.get_file_info(below) if info.is_file]
        wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
        pieces = re.split(r"(\*\*/|\*\*|\*|\?)", f"{self.location}/{pattern}")
        matches = re.compile("".join(wildcards.get(piece, re.escape(piece)) for piece in pieces)).fullmatch
        return [self.at(location) for location in sorted(found) if matches(location)]

    def open(self, mode: str = "rb") -> Any:
        assert mode == "rb"
        with self._explained():
            return self.filesystem.open_input_file(self.location)

    def download(self, into: Any) -> None:
        with self._explained(), self.open() as stream:
            shutil.copyfileobj(stream, into, _BYTES_PER_REQUEST)

    def upload(self, file: Path) -> None:
        """The object changes only once all of the file has arrived."""
        from pyarrow.fs import LocalFileSystem, copy_files

        with self._explained():
            copy_files(
                str(file), self.location, source_filesystem=LocalFileSystem(), destination_filesystem=self.filesystem
            )

    def unlink(self, missing_ok: bool = False) -> None:
        if self.exists() or not missing_ok:
            with self._explained():
                self.filesystem.delete_file(self.location)

    @property
    def _pure(self) -> PurePosixPath:
        return PurePosixPath(self.location)

    @property
    def _bucket(self) -> str:
        return self.location.partition("/")[0]

    def _info(self) -> Any:
        with self._explained():
            info = self.filesystem.get_file_info(self.location)
            if info.type.name == "NotFound" and self.filesystem.get_file_info(self._bucket).type.name == "NotFound":
                raise OSError(f"there is no bucket {self._bucket!r}")
        return info

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except GcvqaeError:
            raise
        except (OSError, ValueError, NotImplementedError) as error:
            words = " ".join(str(error).split())[:200]
            cause = next((cause for signs, cause in _CAUSES.items() if re.search(signs, str(error))), words)
            raise GcvqaeError(f"Cannot use {self}: {cause.rstrip('.')}.") from None


Place = Path | BucketPath


@cache
def _filesystem(uri: str) -> Any:
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(uri)[0]


def names_remote_data(text: str) -> bool:
    return "://" in text and re.split("[+:]", text, maxsplit=1)[0].lower() in (*_BUCKET_SCHEMES, *_DATABASE_SCHEMES)


def source_of(name: str | os.PathLike[str] | Url) -> Path | Url:
    """Where something is to be read from."""
    if isinstance(name, Url):
        return name
    found = _URL.fullmatch(os.fspath(name))
    if not found:
        return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    scheme, location = found["scheme"].lower(), found["location"]
    login = unquote(found["user"] or ""), unquote(found["password"] or "")
    settings = dict(parse_qsl((found["settings"] or "").replace("+", "%2B")))
    if scheme in _DATABASE_SCHEMES:
        return Url(scheme, location, *login, settings)
    if scheme in _BUCKET_SCHEMES and location.strip("/"):
        return BucketPath("s3" if scheme.startswith("s3") else "gs", location.strip("/"), *login, settings)
    raise GcvqaeError(f"Cannot use {Url(scheme, location)}. Give a path, or a URL of s3, gs, postgresql or sqlite.")


def place_of(name: str | os.PathLike[str] | Url) -> Place:
    """Where a file is, or is to be."""
    place = source_of(name)
    if not isinstance(place, Path | BucketPath):
        raise GcvqaeError(f"{place} is a database, and this takes a file: a path, s3:// or gs://.")
    return place


def path_on_disk(name: str | os.PathLike[str] | Url) -> Path:
    """For what is rewritten often, or in place."""
    place = source_of(name)
    if not isinstance(place, Path):
        raise GcvqaeError(f"{place} is a URL, and this takes a path on a disk.")
    return place


def beside(place: Place, ending: str) -> Path:
    """Where a file's working data goes. For a file in a bucket, that is the current folder."""
    return place.with_name(place.name + ending) if isinstance(place, Path) else Path(place.name + ending)
