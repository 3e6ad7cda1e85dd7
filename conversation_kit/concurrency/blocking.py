"""Waiting for the kit's async code from sync code.

``async_to_sync`` alone would give each call outside a server an event loop of its own. A run
has to outlive its caller, and a provider's HTTP client cannot serve two loops at once.
"""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Executor, Future
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import ThreadSensitiveContext, async_to_sync

from conversation_kit.db.transactions import kit_connection

from .executors import fulfil
from .forking import reset_in_child
from .locale import RequestLocale
from .workers import on_callers_connection

P = ParamSpec("P")
T = TypeVar("T")

_lock = threading.Lock()
_server_loop: asyncio.AbstractEventLoop | None = None
_own_loop: asyncio.AbstractEventLoop | None = None


@reset_in_child
def _forget_loops() -> None:
    global _lock, _server_loop, _own_loop
    _lock, _server_loop, _own_loop = threading.Lock(), None, None


class ForkableLoop(asyncio.SelectorEventLoop):
    """A loop that knows that it does not run in a forked child."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        super().__init__()

    def is_running(self) -> bool:
        # Pydantic AI replaces an HTTP client whose loop has stopped, with the parent's sockets.
        return self._pid == os.getpid() and super().is_running()

    def close(self) -> None:
        if self._pid == os.getpid():  # The two processes share its selector.
            super().close()


class WaitingThread(Executor):
    """Runs jobs on the thread that calls ``wait_for``."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = Future[T]()
        future.set_running_or_notify_cancel()
        self._jobs.put(partial(fulfil, future, partial(fn, *args, **kwargs)))
        return future

    def wait_for(self, outcome: Future[T]) -> T:
        outcome.add_done_callback(lambda _: self._jobs.put(None))
        while job := self._jobs.get():
            job()
        return outcome.result()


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
            _own_loop = ForkableLoop() if hasattr(os, "fork") else asyncio.new_event_loop()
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
    locale, caller = RequestLocale.current(), WaitingThread()

    async def work() -> T:
        locale.activate()
        on_callers_connection.set(in_transaction)
        async with ThreadSensitiveContext(executor=caller):  # Its ORM calls go back to the caller.
            return await function(*args)

    return caller.wait_for(asyncio.run_coroutine_threadsafe(work(), loop))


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
