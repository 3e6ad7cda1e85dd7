"""Letting a run work inside a test's transaction, and on an in-memory SQLite database."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from asgiref.sync import AsyncToSync
from django.db import connections
from django.test import TestCase

from conversation_kit.concurrency.executors import DjangoExecutor
from conversation_kit.db.transactions import kit_connection
from conversation_kit.transports.python import arguments

# Only one works at a time. The others wait, for their turn or for a job that they caused.
THREADS = 64


class Turns:
    """Lets one job work at a time. A job that waits for another gives way to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: int | None = None

    def take(self) -> None:
        self._lock.acquire()
        self._holder = threading.get_ident()

    def give_up(self) -> None:
        self._holder = None
        self._lock.release()

    def giving_way(self, wait: Callable[..., Any]) -> Callable[..., Any]:
        def waiting(*args: Any, **kwargs: Any) -> Any:
            if self._holder != threading.get_ident():
                return wait(*args, **kwargs)
            self.give_up()
            try:
                return wait(*args, **kwargs)
            finally:
                self.take()

        return waiting


@contextmanager
def as_if_committed(alias: str) -> Iterator[None]:
    """Run the block's ``on_commit()`` callbacks, once. A ``TestCase`` never commits."""
    with TestCase.captureOnCommitCallbacks(using=alias, execute=True) as done:
        yield
    connection = connections[alias]
    connection.run_on_commit = [entry for entry in connection.run_on_commit if entry[1] not in done]


@contextmanager
def shared_connections() -> Iterator[None]:
    """Give every thread this thread's connections, and run the kit's jobs one at a time."""
    shared = {alias: connections[alias] for alias in connections}
    own = kit_connection()
    depth = len(own.atomic_blocks)
    submit, turns = DjangoExecutor.submit, Turns()

    def committing(job: Callable[..., Any], *args: Any) -> Any:
        with ExitStack() as stack:
            turns.take()
            stack.callback(turns.give_up)
            for alias in uncommitted:
                stack.enter_context(as_if_committed(alias))
            return job(*args)

    def submit_in_turn(_: DjangoExecutor, context_run: Any, *job: Any) -> Future[Any]:
        return submit(worker, context_run, committing, *job)

    uncommitted = [alias for alias, connection in shared.items() if connection.in_atomic_block]
    with ExitStack() as stack:
        for connection in shared.values():
            connection.inc_thread_sharing()
            stack.callback(connection.dec_thread_sharing)
            stack.enter_context(mock.patch.object(connection, "close_if_unusable_or_obsolete"))
        patches: list[tuple[object, str, object]] = [
            (type(connections), "__getitem__", lambda _, alias: shared[alias]),
            (DjangoExecutor, "submit", submit_in_turn),
            # The two ways in which sync code waits for async code.
            (AsyncToSync, "__call__", turns.giving_way(AsyncToSync.__call__)),
            (Future, "result", turns.giving_way(Future.result)),
            # The test's transaction is no obstacle now. One that its code opens still would be.
            (arguments, "in_transaction", lambda: len(own.atomic_blocks) > depth),
        ]
        worker = DjangoExecutor(THREADS, "test")
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        stack.callback(worker.shutdown)
        yield
