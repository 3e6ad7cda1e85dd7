"""Threads for blocking work.

Django runs every async ORM call of a process on one thread, so one slow query would stall every
chat. The kit has threads of five kinds, and none waits for another: for its own queries, for its
leases, for rendering, for the site's hooks, and for the site's tools.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import ParamSpec, TypeVar

from asgiref.sync import sync_to_async

from conversation_kit.conf import conf
from conversation_kit.db.transactions import kit_connection

from .connections import KeptConnections
from .executors import DjangoExecutor
from .forking import leave_to_parent, reset_in_child

P = ParamSpec("P")
T = TypeVar("T")

DATABASE_THREADS = 8
#: One for a chat, two for a payer. More would be no faster, and would keep the GIL from the rest.
RENDERING_THREADS = 3

#: Set while sync code waits inside a transaction, whose rows and locks only its connection has.
on_callers_connection = ContextVar("on_callers_connection", default=False)
#: Set while an agent executes a tool.
in_a_tool = ContextVar("in_a_tool", default=False)


class AgentExecutor(Executor):
    """Where an agent's sync functions run. Its instructions and validators count as hooks."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        threads = _threads().tools if in_a_tool.get() else _threads().hooks
        return threads.submit(fn, *args, **kwargs)


class Threads:
    """A process's threads. Each starts when it is first needed."""

    def __init__(self) -> None:
        self.tools = DjangoExecutor(conf.TOOL_THREADS, "tool", beside_pools=True)
        self.hooks = DjangoExecutor(conf.TOOL_THREADS, "hook")
        self.rendering = DjangoExecutor(RENDERING_THREADS, "rendering")
        if kit_connection().vendor == "sqlite":
            # It has one writer, and an in-memory test database fails a second thread at once.
            # Nor may its connection be open when the caller, who has their answer, forks.
            self.database = self.heartbeat = DjangoExecutor(1, "db")
        else:
            kept = KeptConnections()
            self.database = DjangoExecutor(DATABASE_THREADS, "db", around_job=kept.borrow)
            self.heartbeat = DjangoExecutor(1, "heartbeat", around_job=kept.borrow)


_threads = cache(Threads)


@reset_in_child
def _forget_threads() -> None:
    if _threads.cache_info().currsize:
        leave_to_parent(_threads())
    _threads.cache_clear()


def _run_on(executor: DjangoExecutor, job: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(executor, copy_context().run, job)


async def in_database_thread(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run the kit's own queries."""
    if on_callers_connection.get():
        return await sync_to_async(fn)(*args, **kwargs)
    return await _run_on(_threads().database, partial(fn, *args, **kwargs))


async def in_heartbeat_thread(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run the queries that keep leases alive, which must not queue behind others."""
    return await _run_on(_threads().heartbeat, partial(fn, *args, **kwargs))


async def in_rendering_thread(fn: Callable[[], T]) -> T:
    """Run the kit's own work that is too long for the event loop."""
    return await _run_on(_threads().rendering, fn)


async def in_site_thread(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run the site's code, which may block for any time."""
    return await _run_on(_threads().hooks, partial(fn, *args, **kwargs))
