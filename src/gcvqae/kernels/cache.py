"""numba's cache of compiled code, keyed by the source of all kernels and checked for damage.

numba's own looks only at the file that defines a function, though the code that it keeps includes every callee.
"""

import hashlib
import inspect
import pickle
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_PREFIX = "gcvqae-"
_VERSIONS_KEPT = 3  # so that old and new containers can share one NUMBA_CACHE_DIR during an upgrade


@cache
def _source_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted({*folder.rglob("[!.]*.py"), *Path(__file__).parent.rglob("[!.]*.py")}):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@cache
def _prepare(folder: Path) -> None:
    """Make this version's folder, and remove the oldest. Their parent holds nothing of other libraries'."""
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        for loose in folder.parent.glob("*.nb[ic]"):  # as numba itself keeps them
            loose.unlink()
        others = sorted(set(folder.parent.glob(f"{_PREFIX}*")) - {folder}, key=lambda path: -path.stat().st_mtime)
        for old in others[_VERSIONS_KEPT - 1 :]:
            shutil.rmtree(old)


class _CheckedFile(IndexDataCacheFile):
    """Whatever cannot be read back exactly counts as missing, and so is compiled and saved again."""

    def _load_index(self) -> dict[Any, str]:
        try:
            return super()._load_index()
        except Exception:  # a damaged pickle can raise anything
            return {}

    def save(self, key: Any, data: Any) -> None:
        packed = dumps((key, data))
        _prepare(Path(self._cache_path))
        super().save(key, (zlib.crc32(packed), packed))

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            checksum, packed = super().load(key)
            if checksum == zlib.crc32(packed):  # LLVM aborts the process on damaged code
                saved_key, data = pickle.loads(packed)
                if saved_key == key:  # two processes can give one file name to different signatures
                    return data
        return None


class KernelCache(FunctionCache):
    """In a folder within the one that numba chooses. Raises RuntimeError if it finds none that is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        folder = Path(self.cache_path, _PREFIX + _source_digest(Path(inspect.getfile(function)).parent))
        self._cache_file = _CheckedFile(str(folder), self._impl.filename_base, self._impl.locator.get_source_stamp())

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba's own first loads all of its compiler, which takes a quarter of a second and 60 MB."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # on a full disk, the kernel still runs
            super().save_overload(signature, compiled)
