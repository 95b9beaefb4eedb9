"""CPU parallelism: serial work on a pool of threads.

PyTorch's own workers spin between operations and would starve ours, so each pool thread runs PyTorch serially.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import TypeVar

import joblib
import psutil
import torch
from torch import Tensor

Task = TypeVar("Task")
Result = TypeVar("Result")

_forked = False
_lent = threading.local()
_callers: deque[threading.Thread] = deque(maxlen=1024)


@cache
def _allowed_cores() -> int:
    return int(joblib.cpu_count())  # follows affinity and a container's quota


def thread_count() -> int:
    """How many threads the calling thread may use."""
    return getattr(_lent, "threads", 0) or min(_allowed_cores(), torch.get_num_threads())


@contextmanager
def limit_threads(threads: int | None = None) -> Iterator[None]:
    """Hold PyTorch and the kernels to a thread count, and put the caller's setting back afterwards."""
    if not hasattr(_lent, "has_called"):
        _lent.has_called = True
        _callers.append(threading.current_thread())
    before = torch.get_num_threads()
    wanted = 1 if _forked else threads or thread_count()  # OpenMP hangs in a forked child
    if wanted == before:
        yield
        return
    torch.set_num_threads(wanted)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def pool_only() -> Iterator[None]:
    """Give the cores to the pool alone, for a stretch whose own PyTorch operations are small."""
    before, _lent.threads = getattr(_lent, "threads", 0), thread_count()
    try:
        with limit_threads(1):
            yield
    finally:
        _lent.threads = before


def _started(size: int, torch_threads: int) -> ThreadPoolExecutor:
    """Running threads, each with its own PyTorch setting."""
    pool, everyone, before = ThreadPoolExecutor(size, "gcvqae"), threading.Barrier(size), torch.get_num_threads()

    def prepare() -> None:
        torch.get_num_threads()  # a thread's first call copies the process default over its own setting
        torch.set_num_threads(torch_threads)
        everyone.wait()

    wait([pool.submit(prepare) for _ in range(size)])
    torch.set_num_threads(before)  # the workers have changed that default
    return pool


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return _started(size, 1)


def dedicated_thread() -> ThreadPoolExecutor:
    """One thread that may use as many cores as the calling thread may now."""
    return _started(1, thread_count())


def _before_fork() -> None:
    """A thread that Python has joined may still be freeing MKL's buffers, under a lock that a child would inherit."""
    ended, deadline = {thread.native_id for thread in list(_callers) if not thread.is_alive()}, time.monotonic() + 1
    while ended and ended & {thread.id for thread in psutil.Process().threads()} and time.monotonic() < deadline:
        time.sleep(0.001)


def _after_fork() -> None:
    global _forked
    _forked = True
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def parallel_map(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Results in the order of the tasks. A nested call runs serially."""
    threads = thread_count()
    if threads == 1 or len(tasks) <= 1:
        return [function(task) for task in tasks]
    with_gradients = torch.is_grad_enabled()

    def run(task: Task) -> Result:
        with torch.set_grad_enabled(with_gradients):
            return function(task)

    futures = [_pool(threads).submit(run, task) for task in tasks]
    try:
        return [future.result() for future in futures]
    except BaseException:  # on Ctrl-C, no task may still be writing when the caller goes on
        wait([future for future in futures if not future.cancel()])
        raise


def spans(length: int, parts: int) -> list[tuple[int, int]]:
    """Cut range(length) into at most `parts` nearly equal, non-empty spans."""
    parts = max(1, min(parts, length))
    return list(pairwise(length * part // parts for part in range(parts + 1)))


def parallel_spans(function: Callable[[int, int], Result], length: int, work: float) -> list[Result]:
    """Call function(start, stop) over range(length); `work` counts operations, so small jobs skip the pool."""
    parts = int(min(work / 1e6, 16 * thread_count() + work / 1e9)) if thread_count() > 1 else 1
    return parallel_map(lambda span: function(*span), spans(length, parts))


def by_blocks(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """A function of each row by itself: on a CPU in blocks side by side, and on a GPU at once."""
    return torch.cat(parallel_map(function, rows.split(2048))) if rows.is_cpu else function(rows)
