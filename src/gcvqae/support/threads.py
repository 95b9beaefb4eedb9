"""CPU parallelism: serial work on a pool of threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import pairwise

_OPERATIONS_PER_TASK = 1e6  # any fewer, and handing the task over costs more than it saves
_this_thread = threading.local()


@cache
def allowed_cores() -> int:
    """It follows affinity, a container's quota and OMP_NUM_THREADS, which torchrun sets."""
    import joblib

    cores = int(joblib.cpu_count())
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked) or cores) if asked.isdecimal() else cores


def thread_count() -> int:
    """How many threads the calling thread may use."""
    return getattr(_this_thread, "limit", None) or allowed_cores()


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Hold the calling thread's work to this many threads. No other thread is affected."""
    before = getattr(_this_thread, "limit", None)
    _this_thread.limit = threads or before
    try:
        yield
    finally:
        _this_thread.limit = before


def new_pool(size: int, threads_each: int = 1) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "gcvqae", setattr, (_this_thread, "limit", threads_each))


def dedicated_thread() -> ThreadPoolExecutor:
    """One thread that may use as many cores as the calling thread may now."""
    return new_pool(1, thread_count())


_shared_pool = cache(new_pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared_pool.cache_clear)


def parallel_map[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    pool_of_size: Callable[[int], ThreadPoolExecutor] = _shared_pool,
) -> list[Result]:
    """Results in the order of the tasks. A nested call runs serially."""
    if len(tasks) <= 1 or thread_count() == 1:
        return [function(task) for task in tasks]
    pool = pool_of_size(thread_count())
    futures = [pool.submit(function, task) for task in tasks]
    try:
        return [future.result() for future in futures]
    except BaseException:  # on Ctrl-C, no task may still be writing when the caller goes on
        wait([future for future in futures if not future.cancel()])
        raise


def spans(length: int, parts: int) -> list[tuple[int, int]]:
    """Cut range(length) into at most `parts` nearly equal, non-empty spans."""
    parts = max(1, min(parts, length))
    return list(pairwise(length * part // parts for part in range(parts + 1)))


def parallel_spans(function: Callable[..., object], arguments: tuple[object, ...], length: int, work: float) -> None:
    """Call function(*arguments, start, stop) over range(length). `work` counts operations: small jobs skip the pool."""
    if work < 2 * _OPERATIONS_PER_TASK or thread_count() == 1:
        function(*arguments, 0, length)
        return
    enough_to_balance = 16 * thread_count() + work / 1e9
    parts = int(min(work / _OPERATIONS_PER_TASK, enough_to_balance))
    parallel_map(lambda span: function(*arguments, *span), spans(length, parts))
