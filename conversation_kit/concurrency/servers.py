"""Learning that a server has started, and that it is about to stop, without an ASGI lifespan.

Daphne has none, and a site's own ``asgi.py`` may not pass it on.
"""

import asyncio
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import twisted.internet
from django.core.handlers.asgi import ASGIHandler
from django.core.signals import request_started
from twisted.python.threadable import isInIOThread

#: How long the loop goes on for views that were running when their connections were closed.
LAST_VIEW_SECONDS = 5


def on_first_request(callback: Callable[[], None]) -> None:
    """Call back on the loop of this process's ASGI server. A worker or a command has none."""

    async def receive(**_: object) -> None:
        request_started.disconnect(receive, ASGIHandler)
        callback()

    request_started.connect(receive, ASGIHandler, weak=False)


def when_daphne_starts(callback: Callable[[], None]) -> None:
    if reactor := _reactor():
        reactor.callFromThread(callback)


def before_shutdown(drain: Callable[[], "asyncio.Task[None]"]) -> None:
    """If Daphne runs this loop, have it wait for a task before it stops."""
    if not isInIOThread():  # type: ignore[no-untyped-call]
        return
    from twisted.internet.defer import Deferred

    loop, view_threads = asyncio.get_running_loop(), WeakSet[threading.Thread]()

    def note_thread(**_: object) -> None:
        view_threads.add(threading.current_thread())  # Each request has its own.

    async def wind_down() -> None:
        await drain()
        # Daphne took requests meanwhile. One that waits on a stopped loop would block the exit.
        _reactor().disconnectAll()
        for _ in range(LAST_VIEW_SECONDS * 20):
            await asyncio.sleep(0.05)
            if not any(thread in view_threads for thread in threading.enumerate()):
                return

    request_started.connect(note_thread, weak=False)
    _reactor().addSystemEventTrigger(
        "before", "shutdown", lambda: Deferred.fromFuture(loop.create_task(wind_down()))
    )


def _reactor() -> Any:
    """Daphne's reactor, if it has one. Importing the name would install one where there is none."""
    return getattr(twisted.internet, "reactor", None)
