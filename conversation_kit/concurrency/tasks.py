"""Tasks that belong to the process, not to the socket or request that caused them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import Context
from typing import Any, TypeVar

from .locale import RequestLocale
from .sharing import current_chat

logger = logging.getLogger("conversation_kit")

T = TypeVar("T")

#: The longest that Stop or a stream waits for the site's code. Nobody notices a pause this short.
MOMENT_SECONDS = 0.1
#: Long work goes on for about this long, and then leaves the process to others for as long.
TURN_SECONDS = 0.005


async def give_a_moment(task: asyncio.Future[Any]) -> None:
    """Wait for a task if it is quick, and otherwise leave it running."""
    await asyncio.wait([task], timeout=MOMENT_SECONDS)


async def collect_in_turns(items: Iterable[T]) -> list[T]:
    """``list(items)`` with pauses for other chats, for work that is not safe on a thread."""
    collected, turn_ends = [], time.monotonic() + TURN_SECONDS
    for item in items:
        collected.append(item)
        if time.monotonic() >= turn_ends:
            await asyncio.sleep(TURN_SECONDS)
            turn_ends = time.monotonic() + TURN_SECONDS
    return collected


class Background:
    """The tasks of one event loop, kept until they end."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()  # The loop itself holds tasks only weakly.

    def spawn(self, work: Coroutine[Any, Any, T], *, localized: bool = False) -> asyncio.Task[T]:
        # A fresh context: the caller's may hold a request's thread executor, which ends with it.
        context = Context()
        if localized:
            context.run(RequestLocale.current().activate)
            context.run(current_chat.set, current_chat.get())
        task = self.loop.create_task(work, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class Ticker:
    """Calls ``tick`` at an interval, for as long as it is needed."""

    def __init__(
        self,
        background: Background,
        seconds: float,
        tick: Callable[[], Awaitable[None]],
        needed: Callable[[], object],
    ) -> None:
        self.background, self.seconds, self.tick, self.needed = background, seconds, tick, needed
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        if self._task is None or self._task.done():
            self._task = self.background.spawn(self._run())

    async def _run(self) -> None:
        while self.needed():
            await asyncio.sleep(self.seconds)
            try:
                await self.tick()
            except Exception:
                logger.exception("%s failed", self.tick.__qualname__)


class Outage:
    """Logs a failure that repeats every second only once, until it clears."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.ongoing = False

    def report(self) -> None:
        if not self.ongoing:
            logger.warning("%s; will keep trying", self.message, exc_info=True)  # noqa: LOG014
        self.ongoing = True

    def clear(self) -> None:
        self.ongoing = False
