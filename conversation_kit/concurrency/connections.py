"""Database connections that do not come from the site's pool.

Slow tools must not empty that pool, and Stop and leases must work when something else has.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django.db import close_old_connections, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from conversation_kit.db.transactions import kit_connection

#: More than the second between a server's sweeps. With as long again to notice, less than the
#: five seconds that PostgreSQL waits for a test database's last client before it drops it.
IDLE_SECONDS = 2.0


@contextmanager
def as_a_request() -> Iterator[None]:
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


def connect_beside_pools() -> None:
    """Have this thread make its own connections to every database that has a pool."""
    for alias in connections:
        if connections.settings[alias]["OPTIONS"].get("pool"):
            connections[alias] = _without_pool(alias, max_age=0)


def _without_pool(alias: str, max_age: int | None) -> BaseDatabaseWrapper:
    connection = connections.create_connection(alias)
    options = {**connection.settings_dict["OPTIONS"]}
    options.pop("pool", None)
    changes = {"OPTIONS": options, "CONN_MAX_AGE": max_age}
    connection.settings_dict = connection.settings_dict | changes
    return connection


class Idle(NamedTuple):
    connection: BaseDatabaseWrapper
    since: float


class KeptConnections:
    """The connections for the kit's own queries, each kept for as long as it is in use.

    A prompt is several short jobs in a row, and connecting costs more than their queries do.
    """

    def __init__(self) -> None:
        self._idle: list[Idle] = []
        self._lock = threading.Lock()
        self._is_watched = False

    @contextmanager
    def borrow(self) -> Iterator[None]:
        """Like ``as_a_request``, but this thread's connection to the kit's tables outlasts it."""
        alias = kit_connection().alias
        with self._lock:  # The last one used, so that those which a burst left over go idle.
            connection = self._idle.pop().connection if self._idle else None
        if connection is None:
            connection = _without_pool(alias, max_age=None)
            connection.inc_thread_sharing()
        connections[alias] = connection
        try:
            with as_a_request():
                yield
        finally:
            del connections[alias]
            with self._lock:
                self._idle.append(Idle(connection, time.monotonic()))
                self._watch()

    def _watch(self) -> None:
        if self._idle and not self._is_watched:
            self._is_watched = True
            timer = threading.Timer(IDLE_SECONDS, self._close_unused)
            timer.daemon = True
            timer.start()

    def _close_unused(self) -> None:
        with self._lock:
            oldest = time.monotonic() - IDLE_SECONDS
            unused = [idle.connection for idle in self._idle if idle.since < oldest]
            del self._idle[: len(unused)]
            self._is_watched = False
            self._watch()
        for connection in unused:
            connection.close()
