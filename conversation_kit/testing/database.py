"""Letting a run work inside a test's transaction, and on an in-memory SQLite database."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any
from unittest import mock

from django.db import connections
from django.test import TestCase

from conversation_kit.concurrency import blocking
from conversation_kit.concurrency.executors import DjangoExecutor
from conversation_kit.db.transactions import kit_connection
from conversation_kit.transports.python import arguments

# Only one works at a time. The others wait, for their turn or for a job that they caused.
THREADS = 64


class Turn:
    """One job's use of the shared connections.

    A job that causes more work is taken to wait for it, and so pauses until its next query.
    """

    def __init__(self, lock: "threading.Lock") -> None:
        self._lock, self._thread = lock, threading.current_thread()
        self._state = "paused"
        self._changing = threading.Lock()

    def take(self) -> None:
        if self._state == "paused" and self._thread is threading.current_thread():
            self._lock.acquire()
            self._state = "working"

    def pause(self) -> None:
        with self._changing:
            if self._state == "working":
                self._state = "paused"
                self._lock.release()

    def end(self) -> None:
        self.pause()
        self._state = "ended"


#: The turn of the job that this code is, or that it was called from.
current_turn: ContextVar[Turn | None] = ContextVar("current_turn", default=None)


def pausing(submit: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
    def pause_and_submit(*args: Any) -> Future[Any]:
        if turn := current_turn.get():
            turn.pause()
        return submit(*args)

    return pause_and_submit


def in_turn(execute: Callable[..., Any], *query: Any) -> Any:
    if turn := current_turn.get():
        turn.take()
    return execute(*query)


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
    submit, lock = DjangoExecutor.submit, threading.Lock()

    def committing(job: Callable[..., Any], *args: Any) -> Any:
        with ExitStack() as stack:
            current_turn.set(turn := Turn(lock))
            turn.take()
            stack.callback(turn.end)
            for alias in uncommitted:
                stack.enter_context(as_if_committed(alias))
            stack.callback(turn.take)
            return job(*args)

    def submit_in_turn(_: DjangoExecutor, context_run: Any, *job: Any) -> Future[Any]:
        return submit(worker, context_run, committing, *job)

    def in_transaction() -> bool:
        """The test's own is no obstacle now. One that its code opens still would be."""
        # A job may outlast its run, as the renewal of leases does, and has transactions too.
        with nullcontext() if current_turn.get() else lock:
            return len(own.atomic_blocks) > depth

    uncommitted = [alias for alias, connection in shared.items() if connection.in_atomic_block]
    with ExitStack() as stack:
        for connection in shared.values():
            connection.inc_thread_sharing()
            stack.callback(connection.dec_thread_sharing)
            stack.enter_context(mock.patch.object(connection, "close_if_unusable_or_obsolete"))
            stack.enter_context(connection.execute_wrapper(in_turn))
        patches: list[tuple[object, str, object]] = [
            (type(connections), "__getitem__", lambda _, alias: shared[alias]),
            (DjangoExecutor, "submit", pausing(submit_in_turn)),
            (blocking, "submit", pausing(blocking.submit)),
            (arguments, "in_transaction", in_transaction),
        ]
        worker = DjangoExecutor(THREADS, "test")
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        stack.callback(worker.shutdown)
        yield
