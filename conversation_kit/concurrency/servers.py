"""Learning that an ASGI server has started, and that it is about to stop.

The ASGI lifespan does not serve: Daphne has none, Uvicorn sends its shutdown only after open
responses have ended, and a site's own ``asgi.py`` may not pass it on.
"""

import asyncio
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any
from weakref import WeakSet

from django.core.handlers.asgi import ASGIHandler
from django.core.signals import request_started

STARTUP_SECONDS = 120
#: How long the loop goes on for views that were running when their connections were closed.
LAST_VIEW_SECONDS = 5


def when_serving(callback: Callable[[], None]) -> None:
    """Call back on the loop of this process's ASGI server. A worker or a command has none."""
    if "daphne.server" in sys.modules:  # Commands import it too, but never run its reactor.
        reactor: Any = sys.modules["twisted.internet.reactor"]
        reactor.callWhenRunning(reactor.callLater, 0, callback)
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    if any(name.startswith(("uvicorn.", "gunicorn.workers.")) for name in callers):
        threading.Thread(target=_wait_for_uvicorn, args=[callback], daemon=True).start()

    async def on_first_request(**_: object) -> None:
        request_started.disconnect(on_first_request, ASGIHandler)
        callback()

    request_started.connect(on_first_request, ASGIHandler, weak=False)


def before_shutdown(drain: Callable[[], "asyncio.Task[None]"]) -> None:
    """Have the server that runs this loop, if one does, wait for a task before it stops."""
    if (handler := _uvicorns_handler()) and threading.current_thread() is threading.main_thread():
        _delay_signal(handler, drain)
    reactor = sys.modules.get("twisted.internet.reactor")
    if reactor is not None and reactor.running:
        _delay_reactor(reactor, drain)


def _delay_reactor(reactor: Any, drain: Callable[[], "asyncio.Task[None]"]) -> None:
    from twisted.internet.defer import Deferred
    from twisted.python.threadable import isInIOThread

    if not isInIOThread():  # type: ignore[no-untyped-call]
        return
    loop, view_threads = asyncio.get_running_loop(), WeakSet[threading.Thread]()

    def note_thread(**_: object) -> None:
        view_threads.add(threading.current_thread())  # Each request has its own.

    async def wind_down() -> None:
        await drain()
        # Daphne took requests meanwhile. One that waits on a stopped loop would block the exit.
        reactor.disconnectAll()
        for _ in range(LAST_VIEW_SECONDS * 20):
            await asyncio.sleep(0.05)
            if not any(thread in view_threads for thread in threading.enumerate()):
                return

    request_started.connect(note_thread, weak=False)
    reactor.addSystemEventTrigger(
        "before", "shutdown", lambda: Deferred.fromFuture(loop.create_task(wind_down()))
    )


def _uvicorns_handler() -> Any:
    handler = signal.getsignal(signal.SIGTERM)
    return handler if getattr(handler, "__module__", "") == "uvicorn.server" else None


def _wait_for_uvicorn(callback: Callable[[], None]) -> None:
    """Uvicorn loads the site before it has a loop. If this finds none, a request will."""
    for _ in range(STARTUP_SECONDS * 10):
        time.sleep(0.1)
        with suppress(AttributeError, IndexError):
            loop = _uvicorns_handler().__self__.servers[0].get_loop()
            loop.call_soon_threadsafe(callback, context=Context())
            return


def _delay_signal(handler: Callable[..., None], drain: Callable[[], "asyncio.Task[None]"]) -> None:
    loop = asyncio.get_running_loop()

    def pass_on_afterwards() -> None:
        drain().add_done_callback(lambda _: handler(signal.SIGTERM, None))

    def on_signal(*_: object) -> None:
        signal.signal(signal.SIGTERM, handler)  # A second one does not wait.
        loop.call_soon_threadsafe(pass_on_afterwards)

    signal.signal(signal.SIGTERM, on_signal)
