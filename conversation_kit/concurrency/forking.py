"""Starting afresh in a forked child, without using or closing what is the parent's.

The kit opens connections on threads of its own, where a site cannot close them before it forks.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from weakref import WeakSet

from asgiref.sync import SyncToAsync
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

_lock = threading.RLock()
_opened: WeakSet[BaseDatabaseWrapper] = WeakSet()
_inherited: list[BaseDatabaseWrapper] = []


@cache
def prepare_for_forks() -> None:
    """Call before starting a thread. Until then, a fork is none of the kit's business."""
    connection_created.connect(_remember)
    _register(before=_before, after_in_parent=_inherited.clear, after_in_child=_in_child)


def reset_in_child(reset: Callable[[], None]) -> None:
    """Have a forked child call this, to forget threads and loops that it does not have."""
    _register(after_in_child=reset)


def abandon(inherited: object) -> None:
    """Keep an object from ever being finalized, even at exit, which would close it for both."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _register(**hooks: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(**hooks)


def _remember(connection: BaseDatabaseWrapper, **_: object) -> None:
    with _lock:
        _opened.add(connection)


def _before() -> None:
    with _lock:
        _inherited.extend(_opened)  # The child loses other threads' locals before any hook runs.


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
    own = connections.all(initialized_only=True)
    for connection in [*_inherited, *own]:
        abandon(connection)
        # Django's only public way to forget a pool closes its connections.
        if pools := getattr(connection, "_connection_pools", None):
            abandon(pools.copy())
            pools.clear()
    for connection in own:
        if not getattr(connection, "is_in_memory_db", bool)():
            del connections[connection.alias]
    _inherited.clear()
    # asgiref would wait for its one thread, which the child does not have.
    SyncToAsync.single_thread_executor = ThreadPoolExecutor(max_workers=1)
