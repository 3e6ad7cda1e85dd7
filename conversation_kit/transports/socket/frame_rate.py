"""Telling a client's flood of frames from a burst, and keeping it out of memory."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from conversation_kit.conf import conf

Message = dict[str, Any]

#: A client may send this many seconds' worth of frames at once.
BURST_SECONDS = 5
#: No honest client gets this many frames, or this many of the largest, ahead of the server.
MAX_BACKLOG = 1000
MAX_LARGE_BACKLOG = 32


class FrameBudget:
    """A token bucket that can go into debt."""

    def __init__(self) -> None:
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
    def exhausted(self) -> bool:
        return self._seconds < -BURST_SECONDS


class Inbox:
    """Takes a socket's frames as they come, since Daphne would queue them without bound."""

    def __init__(self) -> None:
        #: Once true, every further frame is dropped.
        self.overflowed = False
        self._messages: asyncio.Queue[Message] = asyncio.Queue()
        self._size = 0

    async def fill_from(self, receive: Callable[[], Awaitable[Message]]) -> None:
        last: Message = {"type": "websocket.disconnect", "code": 1006}
        try:
            while (message := await receive())["type"] != last["type"]:
                self._put(message)
            last = message
        finally:
            self._messages.put_nowait(last)

    async def get(self) -> Any:
        message = await self._messages.get()
        self._size -= _size_of(message)
        return message

    def _put(self, message: Message) -> None:
        if not self.overflowed:
            self._messages.put_nowait(message)
            self._size += _size_of(message)
            too_large = self._size > MAX_LARGE_BACKLOG * conf.MAX_REQUEST_BYTES
            too_many = self._messages.qsize() > MAX_BACKLOG
            self.overflowed = conf.rate_limited and (too_many or too_large)


def _size_of(message: Message) -> int:
    return len(message.get("text") or message.get("bytes") or "")
