"""NumPy's matrix products on our pool. Each must be serial there, or BLAS's own threads would fight ours."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from gcvqae.support.threads import parallel_map, thread_count

_lock = threading.Lock()
_limits = ExitStack()
_holders: set[int] = set()


@cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas").select(threading_layer="pthreads")


@contextmanager
def _serial_blas() -> Iterator[None]:
    """The setting is the whole process's, so the first caller makes it and the last puts it back."""
    with _lock:
        if not _holders:
            _limits.enter_context(_blas_libraries().limit(limits=1))
        _holders.add(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _holders.discard(threading.get_ident())
            if not _holders:
                _limits.close()


def map_products[Task, Result](function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`parallel_map` for tasks that multiply NumPy matrices."""
    if len(tasks) <= 1 or thread_count() == 1:
        return [function(task) for task in tasks]
    with _serial_blas():
        return parallel_map(function, tasks)
