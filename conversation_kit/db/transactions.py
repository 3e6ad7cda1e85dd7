"""One kind of write transaction that behaves the same on every supported database."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from django.db import Error, OperationalError, connections, router, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Q

from conversation_kit.conf import conf
from conversation_kit.models import Thread, Tombstone

# The first half of an advisory lock's key, to keep clear of the host's own locks.
LOCK_SPACE = 0x636B6974


def kit_connection() -> BaseDatabaseWrapper:
    return connections[router.db_for_write(Thread)]


@contextmanager
def write_transaction(*, lock: str = "") -> Iterator[None]:
    """Open a transaction. Those that name the same ``lock`` take turns, across processes."""
    connection = kit_connection()
    number = zlib.crc32(lock.encode()) >> 1
    named = lock and connection.vendor == "mysql"
    is_the_sites = connection.in_atomic_block
    with (
        _mysql_lock(connection, number) if named else nullcontext(),
        transaction.atomic(connection.alias),
    ):
        take_sqlites_write_lock()
        if connection.vendor == "postgresql":
            calls = [f"pg_advisory_xact_lock({LOCK_SPACE}, {number})"] if lock else []
            if not is_the_sites:  # A process frozen in here must not keep locks beyond its lease.
                limit = round(conf.LEASE_SECONDS * 1000)
                calls.append(f"set_config('idle_in_transaction_session_timeout', '{limit}', true)")
            if calls:
                _execute(connection, f"SELECT {', '.join(calls)}")
        yield


def lock_thread(thread_id: str | None, *conditions: Q, text: bool = False) -> Thread | None:
    """Lock a thread's row until the transaction ends, and return it, with its text if asked."""
    threads = Thread.objects.filter(*conditions, pk=thread_id).select_for_update()
    return next(iter(threads if text else threads.defer("conversation")), None)


def lock_threads(ids: Sequence[str]) -> None:
    """Lock several, always in the same order, so that two who do so cannot deadlock."""
    list(Thread.objects.filter(pk__in=ids).order_by("pk").select_for_update().values_list("pk"))


def largest_statement() -> int | None:
    """Return the most bytes that the database takes at once, if it has such a limit."""
    if (connection := kit_connection()).vendor != "mysql":
        return None
    with connection.cursor() as cursor:
        cursor.execute("SELECT @@max_allowed_packet")
        return int(cursor.fetchone()[0])


def take_sqlites_write_lock() -> None:
    """Call first in a transaction: one that has read cannot wait for the lock, and fails."""
    if (connection := kit_connection()).vendor == "sqlite":
        _execute(connection, f"DELETE FROM {Tombstone._meta.db_table} WHERE 0")  # noqa: S608


@contextmanager
def _mysql_lock(connection: BaseDatabaseWrapper, number: int) -> Iterator[None]:
    name = f"conversation_kit.{number}"
    with connection.cursor() as cursor:
        cursor.execute("SELECT GET_LOCK(%s, %s)", [name, conf.LEASE_SECONDS])
        if cursor.fetchone() != (1,):
            raise OperationalError(f"Timed out waiting for the lock {name}.")
    try:
        yield
    finally:
        with suppress(Error):  # A lost connection has released it already.
            _execute(connection, "DO RELEASE_LOCK(%s)", name)


def _execute(connection: BaseDatabaseWrapper, sql: str, *params: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
