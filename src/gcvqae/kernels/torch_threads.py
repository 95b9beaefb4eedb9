"""PyTorch on our pool of threads.

Its own workers spin between operations and would starve ours, so each pool thread runs it serially.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

import psutil
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from gcvqae.support import threads

_BLOCK_ROWS = 2048
_forked = False
_callers: deque[threading.Thread] = deque(maxlen=1024)


def _set_own_threads(count: int) -> None:
    """PyTorch's setter also changes what every later thread starts with, so a fresh thread puts that back."""
    torch.get_num_threads()  # a thread's first call copies the process's default over its own setting
    with ThreadPoolExecutor(1) as fresh:
        default = fresh.submit(torch.get_num_threads).result()
        torch.set_num_threads(count)
        fresh.submit(torch.set_num_threads, default).result()


@contextmanager
def limit_torch_threads(count: int | None = None) -> Iterator[None]:
    """Hold PyTorch and the kernels to a thread count, and put the caller's setting back afterwards."""
    if threading.current_thread() not in _callers:
        _callers.append(threading.current_thread())
    before = torch.get_num_threads()
    wanted = 1 if _forked else count or min(threads.thread_count(), before)  # OpenMP hangs in a forked child
    if wanted != before:
        _set_own_threads(wanted)
    try:
        with threads.limit_threads(wanted):
            yield
    finally:
        if wanted != before:
            _set_own_threads(before)


@cache
def _openmp_libraries() -> Any:
    return ThreadpoolController().select(user_api="openmp")


@contextmanager
def pool_only() -> Iterator[None]:
    """Give the cores to the pool alone, for a stretch whose own PyTorch operations are small."""
    torch.get_num_threads()
    with _openmp_libraries().limit(limits=1):  # OpenMP's setting belongs to the calling thread
        yield


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    pool, one_at_a_time, all_started = threads.new_pool(size), threading.Lock(), threading.Barrier(size)

    def prepare() -> None:
        with one_at_a_time:
            _set_own_threads(1)
        all_started.wait()

    wait([pool.submit(prepare) for _ in range(size)])
    return pool


def torch_map[Task, Result](function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`parallel_map` for tasks that run PyTorch. They record gradients if the caller does."""
    with_gradients = torch.is_grad_enabled()

    def run(task: Task) -> Result:
        with torch.set_grad_enabled(with_gradients):
            return function(task)

    return threads.parallel_map(run, tasks, _pool)


def by_blocks(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """A function of each row by itself: on a CPU in blocks side by side, and on a GPU at once."""
    return torch.cat(torch_map(function, rows.split(_BLOCK_ROWS))) if rows.is_cpu else function(rows)


def _before_fork() -> None:
    """A thread that Python has joined may still be freeing MKL's buffers, under a lock that a child would inherit."""
    ended = {thread.native_id for thread in list(_callers) if not thread.is_alive()}
    deadline = time.monotonic() + 1
    while ended and ended & {thread.id for thread in psutil.Process().threads()} and time.monotonic() < deadline:
        time.sleep(0.001)


def _after_fork() -> None:
    global _forked
    _forked = True
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
