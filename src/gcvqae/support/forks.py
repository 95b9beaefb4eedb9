"""Queries that are safe beside threads and forks.

A query takes locks of Python's importer, of numba and of BLAS. A child that was forked meanwhile would inherit them
locked, with no thread left to open them. So a fork waits until no other thread is inside a query.
"""

import os
import threading
import weakref
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any

_this_thread = threading.local()
_query_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()  # one for each thread that has made a query
_held_for_fork: list[threading.RLock] = []
_joining = threading.RLock()
_building = threading.RLock()


def holds_off_forks[**Arguments, Value](function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    @wraps(function)
    def guarded(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        with _own_lock():
            return function(*arguments, **keywords)

    return guarded


def _own_lock() -> threading.RLock:
    if not hasattr(_this_thread, "lock"):
        with _joining:
            _this_thread.lock = threading.RLock()
            _query_locks.add(_this_thread.lock)
    return _this_thread.lock


def _wait_for_queries() -> None:
    _joining.acquire()
    for lock in list(_query_locks):
        lock.acquire()
        _held_for_fork.append(lock)


def _let_queries_go_on() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _joining.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_queries, after_in_parent=_let_queries_go_on, after_in_child=_let_queries_go_on)


class built_once[Value](cached_property[Value]):
    """A cached property that only one thread builds. The building must not wait for the thread pool."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with _building:
            return super().__get__(instance, owner)
