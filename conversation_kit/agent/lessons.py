"""What a thread remembers of the requests that its models refused, and what its owner is told."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import AwareDatetime, BaseModel, ValidationError
from pydantic_ai.messages import ModelMessage, ModelResponse

from conversation_kit import history
from conversation_kit.files.readers.base import PDF
from conversation_kit.history import notes, transcript
from conversation_kit.history.notes import Note

from . import plainer
from .plainer import Plan

#: The mark, on a run's last message: a lesson for each model, by its id.
PLAINER = "plainer"
#: After this, everything is offered again. A server may have been mended, or given more room.
LIFETIME = timedelta(hours=1)
#: How far back a lesson is looked for, however recent the messages are.
MOST_MESSAGES = 500
#: The causes of a failure that may have lain in the turn itself. An outage or a bad key does not.
SUSPECT = {"model_rejected", "context_overflow"}


class Lesson(BaseModel):
    """A plan that a model accepted, after it had refused the request without."""

    plan: Plan
    learnt_at: AwareDatetime
    #: Cutting the history off is kept up only once two runs have needed it.
    cut_is_proven: bool = False


def recall(messages: Sequence[ModelMessage], model_id: str) -> Lesson | None:
    oldest = datetime.now(UTC) - LIFETIME
    for message in reversed(messages[-MOST_MESSAGES:]):
        # Other code, or a later release, may have written the mark or the time.
        with suppress(ValidationError, KeyError, TypeError):
            if isinstance(message, ModelResponse) and message.timestamp < oldest:
                return None
            if found := history.marks(message).get(PLAINER):
                lesson = Lesson.model_validate(found[model_id])
                return lesson if lesson.learnt_at > oldest else None
    return None


def dump(lessons: dict[str, Lesson]) -> dict[str, Any]:
    return {
        key: each.model_dump(mode="json", exclude_defaults=True) for key, each in lessons.items()
    }


def failed_turns(messages: Sequence[ModelMessage], causes: set[str]) -> frozenset[datetime]:
    """Return the times of the prompts whose runs ended for one of these causes."""
    times, failed = set(), False
    for message in reversed(messages):
        failed |= history.marks(message).get("cause") in causes
        if failed and (time := history.turn_time(message)):
            times.add(time)
            failed = False
    return frozenset(times)


def has_untold_filtered_turn(messages: Sequence[ModelMessage]) -> bool:
    """Whether a turn has met a filter since the owner was last told of turns that are left out."""
    for message in reversed(messages):
        if history.marks(message).get("cause") == "content_filter":
            return True
        if Note("turn_unread") in notes.on(message):
            break
    return False


def notes_for(before: Plan, after: Plan, messages: Sequence[ModelMessage]) -> Iterator[Note]:
    """Say what a model reads less of than it did."""
    if after.since != before.since:
        yield Note("earlier_unread")
    elif after.refused != before.refused:
        yield Note("turn_unread")
    if after.lengths != before.lengths:
        yield Note("shortened")
    for part in plainer.holders_in(messages):
        level = after.files.get(part.timestamp)
        if level is None or level == before.files.get(part.timestamp):
            continue
        for file in transcript.files_in(plainer.items_of(part)):
            kind = file.media_type.partition("/")[0]
            if file.media_type == PDF and not file.url:
                yield Note("file_as_text", file.name)
            elif level == "all" and (kind in {"image", "audio", "video"} or not file.attachment_id):
                yield Note("file_unread", file.name)
