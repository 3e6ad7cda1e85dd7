"""Waiting for the kit's async code from sync code.

``async_to_sync`` alone would give each call outside a server an event loop of its own. A run
has to outlive its caller, and a provider's HTTP client cannot serve two loops at once.
"""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar

from asgiref.sync import AsyncToSync, async_to_sync

from conversation_kit.db.transactions import kit_connection

from .forking import abandon, prepare_for_forks, reset_in_child
from .locale import RequestLocale
from .workers import on_callers_connection

T = TypeVar("T")

_lock = threading.Lock()
_server_loop: asyncio.AbstractEventLoop | None = None
_own_loop: asyncio.AbstractEventLoop | None = None


@reset_in_child
def _forget_loops() -> None:
    global _lock, _server_loop, _own_loop
    for loop in filter(None, [_server_loop, _own_loop]):
        abandon(loop)
        # So that Pydantic AI replaces the HTTP clients that were used on it.
        loop.is_running = lambda: False  # type: ignore[method-assign]
    _lock, _server_loop, _own_loop = threading.Lock(), None, None


def use_this_loop() -> None:
    """Say that the running loop is an ASGI server's, so that all of its threads use it."""
    global _server_loop
    _server_loop = asyncio.get_running_loop()


def lasting_loop() -> asyncio.AbstractEventLoop:
    """Return the server's loop or, without one, a loop in a thread of its own."""
    global _own_loop
    if _server_loop and _server_loop.is_running():
        return _server_loop
    with _lock:
        if _own_loop is None:
            prepare_for_forks()
            _own_loop = asyncio.new_event_loop()
            name = "conversation-kit-loop"
            threading.Thread(target=_own_loop.run_forever, name=name, daemon=True).start()
        return _own_loop


def submit(work: Awaitable[T], loop: asyncio.AbstractEventLoop) -> Future[T]:
    locale = RequestLocale.current()

    async def localized() -> T:
        locale.activate()
        return await work

    # A fresh context, or the work would queue its ORM calls for the thread that waits for it.
    return Context().run(asyncio.run_coroutine_threadsafe, localized(), loop)


def callers_loop() -> asyncio.AbstractEventLoop:
    """Return the loop that this sync code was called from, if any, or else the lasting one."""

    async def running() -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    loop = async_to_sync(running)()
    return loop if loop.is_running() else lasting_loop()


def call(function: Callable[..., Coroutine[Any, Any, T]], *args: object) -> T:
    """Like ``async_to_sync``, but on a loop that lasts, which a store's client may depend on."""
    loop, in_transaction = callers_loop(), kit_connection().in_atomic_block

    async def work(callers_thread: object) -> T:
        # So that the function's ORM calls come back to the caller, from another loop's thread too.
        AsyncToSync.executors.current = callers_thread
        on_callers_connection.set(in_transaction)
        return await function(*args)

    async def on_that_loop() -> T:
        working = work(getattr(AsyncToSync.executors, "current", None))
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(working, loop))

    return async_to_sync(on_that_loop)()


def iterate(
    items: AsyncGenerator[T, None], loop: asyncio.AbstractEventLoop
) -> Generator[T, None, None]:
    try:
        while True:
            yield submit(anext(items), loop).result()
    except StopAsyncIteration:
        return
    except GeneratorExit:
        submit(items.aclose(), loop)
        raise
