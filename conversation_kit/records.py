"""Reading a thread's record from the site's store, without parsing the same text twice."""

import asyncio
import threading
from collections import OrderedDict
from typing import NamedTuple

from django.db.models import CharField, Value
from django.db.models.expressions import Expression, RawSQL

from .conf import conf
from .history import Record
from .models import Thread
from .stores import get_store, uses_own_column
from .transactions import kit_connection
from .workers import in_database

# Shorter texts parse in well under a millisecond.
WORTH_CACHING = 16 * 1024
# The text and its parsed messages together, for each character of text.
BYTES_PER_CHARACTER = 4


class Cached(NamedTuple):
    record: Record
    #: The row version that the text was read at, or empty where there is none.
    version: str

    @property
    def weight(self) -> int:
        return len(self.record.text or "") * BYTES_PER_CHARACTER


class RecordCache:
    """The most recently used records. Never trusted before a check against the store."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, Cached] = OrderedDict()
        self._lock = threading.Lock()
        self.weight = 0

    def get(self, thread_id: str) -> Cached | None:
        with self._lock:
            if thread_id in self._entries:
                self._entries.move_to_end(thread_id)
            return self._entries.get(thread_id)

    def put(self, thread_id: str, record: Record, version: str = "") -> None:
        entry, limit = Cached(record, version), conf.HISTORY_CACHE_BYTES
        with self._lock:
            if old := self._entries.pop(thread_id, None):
                self.weight -= old.weight
            if len(record.text or "") >= WORTH_CACHING and entry.weight <= limit:
                self._entries[thread_id] = entry
                self.weight += entry.weight
            while self.weight > limit:
                self.weight -= self._entries.popitem(last=False)[1].weight

    def forget(self, thread_id: str) -> None:
        self.put(thread_id, Record())


cache = RecordCache()


async def read(thread_id: str) -> Record:
    if uses_own_column():
        _, record = await in_database(read_row, thread_id)
        return record
    text = await get_store().load(thread_id)
    if len(text or "") < WORTH_CACHING:
        return Record.parse(text)
    return await asyncio.to_thread(_parsed, thread_id, text)


def read_row(thread_id: str, *, lock: bool = False) -> tuple[Thread | None, Record]:
    """Read a thread's row, and the record in its column if that is the site's store."""
    rows = Thread.objects.filter(pk=thread_id)
    if lock:
        rows = rows.select_for_update()
    if not uses_own_column():
        return next(iter(rows.defer("conversation")), None), Record()

    versioned = rows.annotate(version=_row_version())
    if (cached := cache.get(thread_id)) and cached.version:
        row = next(iter(versioned.defer("conversation")), None)
        if row and row.version == cached.version:
            return row, cached.record
    if row := next(iter(versioned), None):
        return row, _parsed(thread_id, row.conversation, row.version)
    return None, Record()


def remember(thread_id: str, record: Record) -> None:
    """Cache what the current transaction wrote. If it rolls back, the entry fails its check."""
    version = ""
    if len(record.text or "") >= WORTH_CACHING:
        rows = Thread.objects.filter(pk=thread_id)
        version = rows.annotate(version=_row_version()).values_list("version", flat=True).get()
    cache.put(thread_id, record, version)


def _parsed(thread_id: str, text: str | None, version: str = "") -> Record:
    cached = cache.get(thread_id)
    record = cached.record if cached and cached.record.text == text else Record.parse(text)
    cache.put(thread_id, record, version)
    return record


def _row_version() -> Expression:
    """Something that changes with every write to the row, even one in raw SQL.

    Only PostgreSQL has it. Elsewhere the text itself is fetched and compared.
    """
    if kit_connection().vendor == "postgresql":
        return RawSQL("xmin::text", (), CharField())
    return Value("")
