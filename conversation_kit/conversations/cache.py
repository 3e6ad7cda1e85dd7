"""Parsed conversations, kept so that the same text is not parsed twice."""

import threading
from weakref import WeakValueDictionary

from cachetools import LRUCache

from conversation_kit.concurrency.forking import reset_in_child
from conversation_kit.conf import conf
from conversation_kit.history import ParsedHistory

# Shorter texts parse in well under a millisecond.
WORTH_CACHING = 16 * 1024
# The text and its parsed messages together, for each character of text.
BYTES_PER_CHARACTER = 4


def _weight(history: ParsedHistory) -> int:
    return len(history.text or "") * BYTES_PER_CHARACTER


class HistoryCache:
    """The most recently used histories. One is used only for a text that equals its own."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._entries: LRUCache[str, ParsedHistory] = LRUCache(conf.HISTORY_CACHE_BYTES, _weight)
        self._lock = threading.Lock()
        self._turns: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()

    def get(self, thread_id: str) -> ParsedHistory | None:
        with self._lock:
            return self._entries.get(thread_id)

    def put(self, thread_id: str, history: ParsedHistory) -> None:
        is_long = len(history.text or "") >= WORTH_CACHING
        with self._lock:
            self._entries.pop(thread_id, None)
            if is_long and _weight(history) <= self._entries.maxsize:
                self._entries[thread_id] = history

    def forget(self, thread_id: str) -> None:
        self.put(thread_id, ParsedHistory())

    def parse(self, thread_id: str, text: str | None) -> ParsedHistory:
        with self._lock:
            turn = self._turns.setdefault(thread_id, threading.RLock())
        with turn:  # Tabs that open together wait for one parse.
            history = self.get(thread_id)
            if history is None or history.text != text:
                self.put(thread_id, history := ParsedHistory.parse(text))
        return history


cache = HistoryCache()
reset_in_child(cache.reset)  # Another thread may have held the lock.
