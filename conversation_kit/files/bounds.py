"""How much of a thread's files one request to the model holds.

Providers cache the start of a request, so what a file becomes depends on later messages as
little as it can: a text is always cut at the same place, and old files leave in groups.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence, Set

from pydantic_ai.messages import BinaryContent

from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused

from .readers.base import TEXT
from .thread_files import Measure, ThreadFile

logger = logging.getLogger("conversation_kit")

Content = str | BinaryContent
#: What each file takes of each limit, oldest first.
Costs = dict[ThreadFile, Counter[str]]

MISSING = "[The file is no longer available]"
LEFT_OUT = "[This file is left out, to make room for newer ones. The user can attach it again.]"
TOO_LARGE = "[This file is left out, because it has more than {limit:,} {unit}.]"
UNREADABLE = "[This file is left out. {cause}]"
CUT = "\n[The file is cut here, after {shown:,} of its {length:,} characters.]"


def contents(messages: Sequence[Sequence[ThreadFile]]) -> dict[ThreadFile, Content]:
    """Given each message's files, return their contents or a note in their place. Blocks."""
    chosen: dict[ThreadFile, Content] = {file: LEFT_OUT for files in messages for file in files}
    limits = {
        "bytes": conf.MAX_SENT_BYTES,
        "characters": conf.MAX_SENT_CHARS,
        "pages": conf.MAX_SENT_PAGES,
    }
    kept: Costs = {}
    previous: Sequence[ThreadFile] = ()
    # From the oldest on, so that each turn arrives at the same choices as the one before.
    for files in _latest(messages):
        measures: dict[ThreadFile, Measure] = {}
        for file in files:
            try:
                measures[file] = file.measure()
            except (Refused, FileNotFoundError) as error:
                chosen[file] = _note_for(file, error)
        for file, cost in _costs(measures).items():
            if unit := next((unit for unit in cost if cost[unit] > limits[unit]), None):
                chosen[file] = TOO_LARGE.format(limit=limits[unit], unit=unit)
            else:
                kept[file] = cost
        for unit, limit in limits.items():
            _make_room(kept, unit, limit, recent={*previous, *files})
        previous = files
    return chosen | {file: _content(file, cost["characters"]) for file, cost in kept.items()}


def _make_room(kept: Costs, unit: str, limit: int, recent: Set[ThreadFile]) -> None:
    """Once past a limit, drop the oldest files down to half of it. Recent ones only have to fit."""
    used = sum(cost[unit] for cost in kept.values())
    if used <= limit:
        return
    for file in [file for file in kept if kept[file][unit]]:
        if used > (limit if file in recent else limit // 2):
            used -= kept.pop(file)[unit]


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


def _costs(measures: Mapping[ThreadFile, Measure]) -> Costs:
    """One message's texts share half of the limit, so that two messages' always fit."""
    costs: Costs = {file: Counter() for file in measures}
    texts = [file for file, measure in measures.items() if measure.media_type == TEXT]
    texts.sort(key=lambda file: measures[file].length)
    room = conf.MAX_SENT_CHARS // 2
    for number, file in enumerate(texts):
        costs[file]["characters"] = min(measures[file].length, room // (len(texts) - number))
        room -= costs[file]["characters"]
    for file, measure in measures.items():
        if measure.media_type != TEXT:
            costs[file].update(bytes=measure.size, pages=measure.length)
    return costs


def _content(file: ThreadFile, characters: int) -> Content:
    try:
        if (measure := file.measure()).media_type != TEXT:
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
