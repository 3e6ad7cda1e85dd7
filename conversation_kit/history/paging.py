"""A transcript in pages that each fit a frame."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic_ai.messages import ModelMessage
from pydantic_core import to_json

from . import activities
from .transcript import Entry, newest_first

PAGE_ENTRIES = 50
PAGE_BYTES = 360 * 1024
INLINE_FILE_BYTES = 48 * 1024


@dataclass(frozen=True, slots=True)
class Page:
    """As many entries as are sent at once."""

    #: Oldest first.
    entries: Sequence[Entry]
    #: The cursor of the page before this one.
    older: str | None


def page(
    messages: Sequence[ModelMessage], before: str | None = None, *, staff: bool = False
) -> Page:
    """Return the newest entries before a cursor. A bad cursor raises ``ValueError``."""
    limit = (len(messages), 0)
    if before is not None:
        index, place = before.split("-")
        limit = min(limit, (int(index), int(place)))
    found: list[Entry] = []
    size = 0
    for entry in newest_first(messages, stop=limit[0] + 1, staff=staff):
        if entry.position >= limit:
            continue
        size += _weight(entry)
        if found and (len(found) == PAGE_ENTRIES or size > PAGE_BYTES):
            return Page(found[::-1], cursor_before(found[-1]))
        found.append(entry)
    return Page(found[::-1], None)


def fitted(found: Page) -> Page:
    """Leave the oldest entries to the page before, if they have grown since they were weighed."""
    size = 0
    for index in reversed(range(len(found.entries))):
        size += _weight(found.entries[index])
        if size > PAGE_BYTES and (kept := found.entries[index + 1 :]):
            return Page(kept, cursor_before(kept[0]))
    return found


def cursor_before(entry: Entry) -> str:
    return "{}-{}".format(*entry.position)


def _weight(entry: Entry) -> int:
    inline = sum(len(f.data) * 4 // 3 for f in entry.files if len(f.data) <= INLINE_FILE_BYTES)
    files = inline + sum(len(f.url) + 500 for f in entry.files)
    return len(to_json(entry.text)) + files + activities.size_of(entry.activities) + 500
