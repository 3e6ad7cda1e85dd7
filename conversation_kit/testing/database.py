"""Letting a run work inside a test's transaction, and on an in-memory SQLite database."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from django.db import connections
from django.test import TestCase

from conversation_kit import chat
from conversation_kit.concurrency.workers import DjangoExecutor
from conversation_kit.db.transactions import kit_connection


@contextmanager
def shared_connections() -> Iterator[None]:
    """Give every thread this thread's connections, and run the kit's jobs one at a time."""
    shared = {alias: connections[alias] for alias in connections}
    own = kit_connection()
    depth = len(own.atomic_blocks)
    submit = DjangoExecutor.submit

    def committing(job: Callable[..., Any], *args: Any) -> Any:
        with ExitStack() as stack:  # A TestCase never commits, and the kit relies on on_commit().
            for alias in uncommitted:
                stack.enter_context(TestCase.captureOnCommitCallbacks(using=alias, execute=True))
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
            # The test's transaction is no obstacle now. One that its code opens still would be.
            (chat, "_in_transaction", lambda: len(own.atomic_blocks) > depth),
        ]
        worker = DjangoExecutor(1, "conversation-kit-test")
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        stack.callback(worker.shutdown)
        yield
