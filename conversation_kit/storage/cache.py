"""Parsed conversations, kept so that the same text is not parsed twice."""

import os
import threading
from collections import OrderedDict
from typing import NamedTuple
from weakref import WeakValueDictionary

from conversation_kit.conf import conf
from conversation_kit.history import ParsedHistory

# Shorter texts parse in well under a millisecond.
WORTH_CACHING = 16 * 1024
# The text and its parsed messages together, for each character of text.
BYTES_PER_CHARACTER = 4


class Cached(NamedTuple):
    """One thread's entry in the cache."""

    history: ParsedHistory
    #: The row version that the text was read at, or empty where there is none.
    version: str

    @property
    def weight(self) -> int:
        return len(self.history.text or "") * BYTES_PER_CHARACTER


class HistoryCache:
    """The most recently used histories. Never trusted before a check against the store."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._entries: OrderedDict[str, Cached] = OrderedDict()
        self._lock = threading.Lock()
        self._turns: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
        self.weight = 0

    def get(self, thread_id: str) -> Cached | None:
        with self._lock:
            if thread_id in self._entries:
                self._entries.move_to_end(thread_id)
            return self._entries.get(thread_id)

    def put(self, thread_id: str, history: ParsedHistory, version: str = "") -> None:
        entry, limit = Cached(history, version), conf.HISTORY_CACHE_BYTES
        with self._lock:
            if old := self._entries.pop(thread_id, None):
                self.weight -= old.weight
            if len(history.text or "") >= WORTH_CACHING and entry.weight <= limit:
                self._entries[thread_id] = entry
                self.weight += entry.weight
            while self.weight > limit:
                self.weight -= self._entries.popitem(last=False)[1].weight

    def renew(self, thread_id: str, entry: Cached, version: str) -> None:
        """Note that a write to the row has left its text alone."""
        with self._lock:
            if self._entries.get(thread_id) is entry:
                self._entries[thread_id] = entry._replace(version=version)

    def forget(self, thread_id: str) -> None:
        self.put(thread_id, ParsedHistory())

    def parse(self, thread_id: str, text: str | None, version: str = "") -> ParsedHistory:
        with self._lock:
            turn = self._turns.setdefault(thread_id, threading.RLock())
        with turn:  # Tabs that open together wait for one parse.
            cached = self.get(thread_id)
            is_same = cached and cached.history.text == text
            history = cached.history if cached and is_same else ParsedHistory.parse(text)
            self.put(thread_id, history, version)
        return history


cache = HistoryCache()
os.register_at_fork(after_in_child=cache.reset)  # Another thread may have held the lock.
