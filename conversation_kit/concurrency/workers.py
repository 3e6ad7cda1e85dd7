"""Threads for blocking work.

Django runs every async ORM call of a process on one thread, so one slow query would stall
every chat. The kit has its own threads, and keeps them apart from the host's tools and hooks.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial
from typing import ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from django.db import close_old_connections

from conversation_kit.conf import conf
from conversation_kit.db.transactions import kit_connection

from .forking import prepare_for_forks, reset_in_child
from .locale import RequestLocale

P = ParamSpec("P")
T = TypeVar("T")

DATABASE_THREADS = 8

#: Set while sync code waits inside a transaction, whose rows and locks only its connection has.
on_callers_connection = ContextVar("on_callers_connection", default=False)


class DjangoExecutor(ThreadPoolExecutor):
    """Treats each job as Django treats a request, so connections return to their pool."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        prepare_for_forks()
        locale = RequestLocale.current()

        def job() -> T:
            # Jobs arrive as ``context.run``, but Django's state in it is tied to another thread.
            if isinstance(context := getattr(fn, "__self__", None), Context):
                context.run(locale.activate)
            close_old_connections()
            try:
                return fn(*args, **kwargs)
            finally:
                close_old_connections()

        return super().submit(job)


@cache
def site_threads() -> DjangoExecutor:
    return DjangoExecutor(conf.TOOL_THREADS, "conversation-kit-host")


@cache
def _database_threads() -> DjangoExecutor:
    # SQLite has one writer, and an in-memory test database fails a second thread at once.
    alone = kit_connection().vendor == "sqlite"
    return DjangoExecutor(1 if alone else DATABASE_THREADS, "conversation-kit-db")


@cache
def _heartbeat_thread() -> DjangoExecutor:
    if kit_connection().vendor == "sqlite":
        return _database_threads()
    return DjangoExecutor(1, "conversation-kit-heartbeat")


@reset_in_child
def _forget_threads() -> None:
    for executor in (site_threads, _database_threads, _heartbeat_thread):
        executor.cache_clear()


def _run_on(executor: DjangoExecutor, job: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(executor, copy_context().run, job)


async def in_database_thread(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run the kit's own queries."""
    if on_callers_connection.get():
        return await sync_to_async(fn)(*args, **kwargs)
    return await _run_on(_database_threads(), partial(fn, *args, **kwargs))


async def in_heartbeat_thread(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run the queries that keep leases alive, which must not queue behind others."""
    return await _run_on(_heartbeat_thread(), partial(fn, *args, **kwargs))


async def in_site_thread(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run the host project's code, which may block for any time."""
    return await _run_on(site_threads(), partial(fn, *args, **kwargs))
