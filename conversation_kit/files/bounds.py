"""How much of a thread's files one request to the model holds, and in which form.

Providers cache the start of a request, so what a file becomes depends on later messages as
little as it can: a text is always cut at the same place, and old files leave in groups.
"""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import accumulate, pairwise

from pydantic_ai.messages import BinaryContent

from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused

from .notes import in_words
from .readers.base import PDF, TEXT, Notes
from .thread_files import Form, SendableFile

Content = str | BinaryContent

MISSING = "[The file is not available]"
LEFT_OUT = "[This file is left out, to make room for newer ones. The user can attach it again.]"
TOO_LARGE = "[This file is left out, because it has more than {limit:,} {unit}.]"
UNREADABLE = "[This file is left out. {cause}]"
CUT = "\n[The file is cut here, after {shown:,} of its {length:,} characters.]"


@dataclass(frozen=True, slots=True)
class Share:
    """A file's form, and what it takes of each limit."""

    form: Form
    cost: Counter[str]


def contents(messages: Sequence[Sequence[SendableFile]]) -> dict[SendableFile, list[Content]]:
    """Given each message's files, return their contents or a note in their place. Blocks."""
    return {
        file: [share] if isinstance(share, str) else _content(share)
        for file, share in _shares(messages).items()
    }


def notes_on(files: Sequence[SendableFile]) -> dict[SendableFile, Notes]:
    """Return what the model would miss of each file, if a new message had them all. Blocks."""
    found: dict[SendableFile, Notes] = {}
    for file, share in _shares([files]).items():
        if isinstance(share, str):
            found[file] = {"left_out": ""}
        elif share.form.media_type == TEXT and share.cost["characters"] < share.form.length:
            percent = max(100 * share.cost["characters"] // share.form.length, 1)
            found[file] = share.form.notes | {"cut": percent}
        else:
            found[file] = share.form.notes
    return found


def _shares(messages: Sequence[Sequence[SendableFile]]) -> dict[SendableFile, Share | str]:
    """Return each file's share of the request, or why it has none."""
    reasons = {file: LEFT_OUT for files in messages for file in files}
    limits = _limits()
    kept: dict[SendableFile, Share] = {}
    previous: Sequence[SendableFile] = ()
    # From the oldest on, so that each turn arrives at the same choices as the one before.
    for files in _latest(messages):
        forms, unusable = _forms(files)
        reasons |= unusable
        for file, cost in _costs(forms).items():
            if unit := next((unit for unit in cost if cost[unit] > limits[unit]), None):
                reasons[file] = TOO_LARGE.format(limit=limits[unit], unit=unit)
            else:
                kept[file] = Share(forms[file], cost)
        for unit, limit in limits.items():
            _make_room(kept, unit, limit, recent={*previous, *files})
        previous = files
    return {**reasons, **kept}


def _limits() -> Counter[str]:
    return Counter(
        bytes=conf.MAX_SENT_BYTES, characters=conf.MAX_SENT_CHARS, pages=conf.MAX_SENT_PAGES
    )


def _forms(
    files: Sequence[SendableFile],
) -> tuple[dict[SendableFile, Form], dict[SendableFile, str]]:
    """Return the forms of one message's files, and why the rest have none.

    A PDF goes as its text unless it fits beside the message's images and earlier PDFs.
    """
    forms: dict[SendableFile, Form] = {}
    unusable: dict[SendableFile, str] = {}
    for file in files:
        try:
            forms[file] = file.form()
        except (Refused, FileNotFoundError) as error:
            unusable[file] = _note_for(error)
    pdfs = [file for file, form in forms.items() if form.media_type == PDF]
    used = sum((_weight(form) for file, form in forms.items() if file not in pdfs), Counter[str]())
    for file in pdfs:
        if (total := used + _weight(forms[file])) <= _limits():
            used = total
            continue
        try:
            forms[file] = file.text_form()
        except (Refused, FileNotFoundError) as error:
            unusable[file] = _note_for(error)
    return {file: form for file, form in forms.items() if file not in unusable}, unusable


def _make_room(
    kept: dict[SendableFile, Share], unit: str, limit: int, recent: Set[SendableFile]
) -> None:
    """Once past a limit, drop the oldest files down to half of it. Recent ones only have to fit."""
    used = sum(share.cost[unit] for share in kept.values())
    if used <= limit:
        return
    for file in [file for file in kept if kept[file].cost[unit]]:
        if used > (limit if file in recent else limit // 2):
            used -= kept.pop(file).cost[unit]


def _latest(messages: Sequence[Sequence[SendableFile]]) -> list[Sequence[SendableFile]]:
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


def _costs(forms: Mapping[SendableFile, Form]) -> dict[SendableFile, Counter[str]]:
    """One message's texts share half of the limit, so that two messages' always fit."""
    costs = {file: _weight(form) for file, form in forms.items()}
    texts = [file for file, form in forms.items() if form.media_type == TEXT]
    texts.sort(key=lambda file: forms[file].length)
    room = conf.MAX_SENT_CHARS // 2
    for number, file in enumerate(texts):
        costs[file]["characters"] = min(forms[file].length, room // (len(texts) - number))
        room -= costs[file]["characters"]
    return costs


def _weight(form: Form) -> Counter[str]:
    return Counter() if form.media_type == TEXT else Counter(bytes=form.size, pages=form.length)


def _content(share: Share) -> list[Content]:
    form = share.form
    notes = [f"[{' '.join(in_words(form.notes))}]"] if form.notes else []
    try:
        if form.media_type == TEXT:
            return [*notes, _text(form, share.cost["characters"])]
        data = form.read(None)
    except FileNotFoundError:
        return [MISSING]
    spans = pairwise([0, *accumulate(form.piece_sizes or [len(data)])])
    return [*notes, *(BinaryContent(data[a:b], media_type=form.media_type) for a, b in spans)]


def _text(form: Form, characters: int) -> str:
    # Every model reads text, and few read files. A character takes at most four bytes.
    text = form.read(4 * characters).decode(errors="replace")[:characters]
    if characters == form.length:
        return text or "[The file has no text]"
    lines = text.rpartition("\n")[0]
    text = lines if len(lines) > len(text) // 2 else text  # Half a row may hold a wrong number.
    return text + CUT.format(shown=len(text), length=form.length)


def _note_for(error: Exception) -> str:
    return UNREADABLE.format(cause=error.message) if isinstance(error, Refused) else MISSING
