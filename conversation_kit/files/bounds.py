"""How much of a thread's files one request to the model holds.

Providers cache the start of a request, so what a file becomes depends on later messages as
little as it can: a text is always cut at the same place, and old files leave in groups.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

from pydantic_ai.messages import BinaryContent

from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused

from .readers.base import PDF, TEXT
from .thread_files import Measure, ThreadFile

logger = logging.getLogger("conversation_kit")

Content = str | BinaryContent

MISSING = "[The file is no longer available]"
LEFT_OUT = "[This file is left out, to make room for newer ones. The user can attach it again.]"
TOO_LARGE = "[This file is left out, because it has more than {limit:,} {unit}.]"
UNREADABLE = "[This file is left out. {cause}]"
CUT = "\n[The file is cut here, after {shown:,} of its {length:,} characters.]"


def contents(messages: Sequence[Sequence[ThreadFile]]) -> dict[str, Content]:
    """Given each message's files, return by id their contents or a note in their place. Blocks."""
    chosen: dict[str, Content] = {file.id: LEFT_OUT for files in messages for file in files}
    limits = {
        "bytes": conf.MAX_SENT_BYTES,
        "characters": conf.MAX_SENT_CHARS,
        "pages": conf.MAX_SENT_PAGES,
    }
    used: Counter[str] = Counter()
    for files in reversed(_latest(messages)):
        measures: dict[ThreadFile, Measure] = {}
        for file in files:
            try:
                measures[file] = file.measure()
            except (Refused, FileNotFoundError) as error:
                chosen[file.id] = _note_for(file, error)
        shown = _share_of_text(measures)
        for file, measure in reversed(measures.items()):
            cost = Counter(characters=shown[file]) if file in shown else _cost(measure)
            if unit := next((unit for unit in cost if cost[unit] > limits[unit]), None):
                chosen[file.id] = TOO_LARGE.format(limit=limits[unit], unit=unit)
            elif all(used[unit] + cost[unit] <= limits[unit] for unit in cost):
                used += cost
                chosen[file.id] = _content(file, measure, cost["characters"])
    return chosen


def _latest(messages: Sequence[Sequence[ThreadFile]]) -> list[Sequence[ThreadFile]]:
    """Keep at most ``MAX_SENT_FILES``, by dropping the oldest half of that at a time."""
    total, step = sum(map(len, messages)), max(conf.MAX_SENT_FILES // 2, 1)
    excess = max(total - conf.MAX_SENT_FILES, 0)
    earlier = sum(map(len, messages[:-1]))
    dropped = max(excess, min(excess + -excess % step, earlier))
    kept = []
    for files in messages:
        kept.append(files[dropped:])
        dropped = max(dropped - len(files), 0)
    return kept


def _share_of_text(measures: Mapping[ThreadFile, Measure]) -> dict[ThreadFile, int]:
    """Share half of the limit among one message's texts, so that two messages' always fit."""
    lengths = {file: m.length for file, m in measures.items() if m.media_type == TEXT}
    room, shares = conf.MAX_SENT_CHARS // 2, dict[ThreadFile, int]()
    for file in sorted(lengths, key=lengths.__getitem__):
        shares[file] = min(lengths[file], room // (len(lengths) - len(shares)))
        room -= shares[file]
    return shares


def _cost(measure: Measure) -> Counter[str]:
    return Counter(bytes=measure.size, pages=measure.length if measure.media_type == PDF else 0)


def _content(file: ThreadFile, measure: Measure, characters: int) -> Content:
    try:
        if measure.media_type != TEXT:
            return BinaryContent(file.read_converted(), media_type=measure.media_type)
        # Every model reads text, and few read files. A character takes at most four bytes.
        text = file.read_converted(4 * characters).decode(errors="replace")[:characters]
    except (Refused, FileNotFoundError) as error:
        return _note_for(file, error)
    if characters == measure.length:
        return text or "[The file has no text]"
    lines = text.rpartition("\n")[0]
    text = lines if len(lines) > len(text) // 2 else text  # Half a row may hold a wrong number.
    return text + CUT.format(shown=len(text), length=measure.length)


def _note_for(file: ThreadFile, error: Exception) -> str:
    if isinstance(error, Refused):
        return UNREADABLE.format(cause=error.message)
    logger.warning("Attachment %s is missing from its storage", file.id)
    return MISSING
