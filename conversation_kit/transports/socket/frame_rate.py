"""Telling a client's flood of frames from a burst, and keeping it out of memory."""

import asyncio
import time
from typing import Any

from conversation_kit.conf import conf

#: A client may send this many seconds' worth of frames at once.
BURST_SECONDS = 5
#: No honest client gets this many frames ahead of the server.
MAX_BACKLOG = 1000


class FrameBudget:
    """A token bucket that can go into debt."""

    def __init__(self, receive: Any) -> None:
        self._receive = receive
        self._seconds, self._updated = float(BURST_SECONDS), time.monotonic()

    def spend(self) -> bool:
        """Count a frame, and return whether it is within the rate."""
        if conf.rate_limited:
            now = time.monotonic()
            self._seconds = min(self._seconds + now - self._updated, BURST_SECONDS)
            self._seconds -= 1 / conf.MAX_FRAMES_PER_SECOND
            self._updated = now
        return self._seconds >= 0

    @property
    def flooded(self) -> bool:
        # Daphne queues frames without bound, and thousands of them for each that is handled.
        queue = getattr(self._receive, "__self__", None)
        backlog = queue.qsize() if isinstance(queue, asyncio.Queue) else 0
        return self._seconds < -BURST_SECONDS or (conf.rate_limited and backlog > MAX_BACKLOG)

    async def discard_the_rest(self) -> None:
        while (await self._receive())["type"] != "websocket.disconnect":
            pass
