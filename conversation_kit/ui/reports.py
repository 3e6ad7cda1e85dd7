"""What running tools say that they are doing, at a pace that no tool can raise."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from conversation_kit.text.cleaning import as_title

INTERVAL_SECONDS = 0.1
MAX_TEXT_CHARS = 200

#: Given the latest report of each running call, by call id.
Publish = Callable[[dict[str, str]], None]


class Reports:
    """One run's latest reports. Any thread may add one, and its event loop publishes them."""

    def __init__(self, publish: Publish) -> None:
        self._publish = publish
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        #: For each running call. ``None`` until it has reported.
        self._latest: dict[str, str | None] = {}
        self._is_due = False
        self._not_before = 0.0

    @contextmanager
    def running(self, tool_call_id: str) -> Iterator[None]:
        with self._lock:
            self._latest[tool_call_id] = None
        try:
            yield
        finally:
            with self._lock:
                self._latest.pop(tool_call_id, None)

    def add(self, tool_call_id: str, text: str) -> None:
        with self._lock:
            if self._latest.get(tool_call_id, text) == text:  # It has ended, or has no news.
                return
            self._latest[tool_call_id] = text
            if not self._is_due:
                self._is_due = True
                self._loop.call_soon_threadsafe(self._loop.call_at, self._not_before, self._flush)

    def _flush(self) -> None:
        with self._lock:
            self._is_due, self._not_before = False, self._loop.time() + INTERVAL_SECONDS
            latest = [(key, text) for key, text in self._latest.items() if text is not None]
        if latest:
            self._publish({key: as_title(text, MAX_TEXT_CHARS) for key, text in latest})
