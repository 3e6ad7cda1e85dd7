"""Finding messages that have been regenerated or edited away."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from django.db.models import QuerySet
from pydantic_ai.messages import ModelMessage

from conversation_kit import history
from conversation_kit.history import ParsedHistory, transcript
from conversation_kit.history.transcript import Entry
from conversation_kit.models import ArchivedTurn

from .backends import get_backend


def find(thread_id: str, entry_id: str) -> tuple[Entry, Sequence[ModelMessage]] | None:
    """Return an entry, and the conversation as it was when it held that entry."""
    for messages in _versions(thread_id):
        if entry := transcript.find(messages, entry_id, staff=True):
            return entry, messages
    return None


def replaced_by_question(thread_id: str, messages: Sequence[ModelMessage]) -> dict[str, list[int]]:
    """Return the keys of the archived turns that each question took the place of, oldest first."""
    questions = sorted(history.prompts_newest_first(messages))
    found: dict[str, list[int]] = {}
    start = len(messages)
    for key, position in replaced(thread_id).order_by("-pk").values_list("pk", "position"):
        if position > start:  # What led up to it has been replaced since.
            continue
        start = position
        if (place := bisect_left(questions, position)) < len(questions):
            index = questions[place]
            found.setdefault(history.prompt_id(messages[index], index), []).insert(0, key)
    return found


def replaced(thread_id: str) -> QuerySet[ArchivedTurn]:
    """The part of the archive that was once in the conversation, and so before its owner."""
    return ArchivedTurn.objects.filter(thread=thread_id, reason=ArchivedTurn.Reason.REPLACED)


def as_it_was(messages: Sequence[ModelMessage], turn: ArchivedTurn) -> list[ModelMessage]:
    return [*messages[: turn.position], *ParsedHistory.parse(turn.messages).messages]


def _versions(thread_id: str) -> Iterator[Sequence[ModelMessage]]:
    """Yield the conversation, and then undo one replacement after another."""
    yield (messages := ParsedHistory.parse(get_backend().read_text(thread_id)).messages)
    for turn in ArchivedTurn.objects.filter(thread=thread_id).order_by("-pk"):
        yield (then := as_it_was(messages, turn))
        if turn.reason == ArchivedTurn.Reason.REPLACED:
            messages = then
