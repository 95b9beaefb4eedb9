"""The `gcvqae` program."""

import os
import sys

_QUERIES = ("recommend", "similar", "explain", "serve")


class _WithoutPandas:
    """Arrow imports pandas if it can, in case it is given a frame. That takes a quarter of a query's time."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("gcvqae's queries do not use pandas", name=name)


def _reuse_freed_memory() -> None:
    """Fresh pages for each block of scores would take a tenth of the time of many lists."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that Arrow and NumPy share one heap
    bytes(31 * 2**20)  # glibc keeps freed blocks for reuse, up to the size of the largest that it has given back


def run() -> None:
    if sys.argv[1:2] == ["recommend"]:
        _reuse_freed_memory()
    if sys.argv[1:2] and sys.argv[1] in _QUERIES:
        sys.meta_path.insert(0, _WithoutPandas())
    from gcvqae.cli import main

    main()


if __name__ == "__main__":
    run()
