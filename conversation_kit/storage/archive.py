"""Finding a message that may have been regenerated or edited away."""

from collections.abc import Iterator, Sequence

from pydantic_ai.messages import ModelMessage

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


def _versions(thread_id: str) -> Iterator[Sequence[ModelMessage]]:
    """Yield the conversation, and then undo one replacement after another."""
    yield (messages := ParsedHistory.parse(get_backend().read_text(thread_id)).messages)
    for turn in ArchivedTurn.objects.filter(thread=thread_id).order_by("-pk"):
        yield (then := [*messages[: turn.position], *ParsedHistory.parse(turn.messages).messages])
        if turn.reason == ArchivedTurn.Reason.REPLACED:
            messages = then
