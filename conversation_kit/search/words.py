"""Which of a thread's words can be found, and by whom."""

from collections.abc import Iterable, Iterator, Sequence

from conversation_kit.history import ParsedHistory, transcript
from conversation_kit.history.transcript import Entry
from conversation_kit.models import ArchivedTurn, Passage
from conversation_kit.rendering.documents import readable

from .terms import fold, terms_in


def words_of(entry: Entry) -> str:
    if entry.kind == "system" or entry.withheld:  # The first is the same in every thread.
        return ""
    parts = [readable(entry), entry.tool_name, *(file.name for file in entry.files)]
    return "\n".join(filter(None, parts))


def is_said(entry: Entry) -> bool:
    """Whether it is a question or an answer that stands. An owner searches only those."""
    return entry.kind in {"user", "assistant"} and not entry.outcome


def best_match(entries: Iterable[Entry], terms: Sequence[str]) -> Entry | None:
    """Return the first of the entries that hold the most terms."""
    best, most = None, 0
    for entry in entries:
        if (count := len(terms_in(words_of(entry), terms))) > most:
            best, most = entry, count
        if most == len(terms):
            break
    return best


def passages(
    thread_id: str, history: ParsedHistory, archived: Iterable[ArchivedTurn] = ()
) -> Iterator[Passage]:
    """Yield the folded words, a turn at a time, with what only staff may find apart."""
    if history.problem:
        yield Passage(thread_id=thread_id, text=fold(history.text or ""), staff_only=True)
    for entries in _turns(transcript.entries(history.messages, staff=True)):
        for staff_only in (False, True):
            chosen = (entry for entry in entries if is_said(entry) != staff_only)
            if text := _folded(chosen):
                yield Passage(thread_id=thread_id, text=text, staff_only=staff_only)
    for turn in archived:
        messages = ParsedHistory.parse(turn.messages).messages
        if text := _folded(transcript.entries(messages, staff=True)):
            yield Passage(thread_id=thread_id, text=text, staff_only=True, archived=True)


def _turns(entries: Iterable[Entry]) -> list[list[Entry]]:
    turns: list[list[Entry]] = []
    for entry in entries:
        if entry.kind == "user" or not turns:
            turns.append([])
        turns[-1].append(entry)
    return turns


def _folded(entries: Iterable[Entry]) -> str:
    # No term holds a line break, so no phrase runs from one entry into the next.
    return "\n".join(filter(None, (fold(words_of(entry)) for entry in entries)))
