"""Asking a stored question again. Nothing replaces a turn unless it succeeds, or what was done."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

from django.utils.translation import gettext
from pydantic_ai.messages import ModelMessage, ModelResponse, UserContent

from conversation_kit import history
from conversation_kit.exceptions import Refused
from conversation_kit.history import asides, transcript
from conversation_kit.history.steps import (
    Step,
    is_late,
    may_have_run,
    results_after,
    results_in,
    steps_in,
)
from conversation_kit.models import Approval
from conversation_kit.models.runs import CUT_SHORT
from conversation_kit.requests import RunRequest


@dataclass(frozen=True, kw_only=True, slots=True)
class Redo:
    """A stored question that a request regenerates, retries or edits."""

    #: Where the stored question is.
    index: int
    text: str
    files: Sequence[UserContent]
    #: The steps that stay although their question goes. They are told as done earlier.
    before: Sequence[Step]
    #: The steps of this very question that the new answer goes on from.
    after: Sequence[Step]
    #: The times of the responses that go. Their calls' ids would not tell them from earlier ones.
    responses: Collection[datetime]
    #: The results of calls that were waiting when the question was put to a person.
    owed: Sequence[ModelMessage]


def redo_of(request: RunRequest, resent: int | None) -> Redo | None:
    messages = request.stored.messages
    index = history.find_prompt(messages, request.replace) if request.replace else resent
    if request.latest and (request.replace or index is not None):
        _refuse_if_stale(messages, request.latest)
    if index is None:
        if request.replace:
            raise Refused("invalid", gettext("The message to replace is not in this chat."))
        return None
    text, files = transcript.words_and_files(messages[index])
    is_same = request.prompt.strip() in {"", text.strip()} and index == _latest(messages)
    if not (request.replace or is_same or _has_same_predecessor(request, index)):
        return None  # More likely an id that was used twice.
    if any(map(asides.is_post, messages[index:])):
        message = gettext("That would remove a message that someone else wrote. Ask again instead.")
        raise Refused("forbidden", message)
    # A client that resends its chat does not say whether it rejects the answer or never got it.
    is_retry = is_same and (_was_cut_short(messages) or not request.replace)
    steps = [step for step in steps_in(messages[index:]) if results_in(step)]
    kept = steps if is_retry else _lasting(steps, request.thread_id)
    own = _own_responses(messages, index) if request.prompt.strip() in {"", text.strip()} else ()
    return Redo(
        index=index,
        text=text,
        files=files,
        before=[step for step in kept if id(step[0]) not in own],
        after=[step for step in kept if id(step[0]) in own],
        responses=() if is_retry else _times_of_responses(messages[index:]),
        owed=[*results_after(messages, index)] if asides.is_aside(messages[index]) else [],
    )


def find_resent(request: RunRequest) -> int | None:
    """AG-UI clients regenerate and edit by sending the chat up to a stored question."""
    if not request.message_id:
        return None
    return history.find_prompt(request.stored.messages, request.message_id)


def replaces_though_cut_short(old: Sequence[ModelMessage], new: Sequence[ModelMessage]) -> bool:
    """Whether a retry that failed too has got at least as far as the turn that it retried."""
    # After a late step, the ending is that step's. The question may have had its whole answer.
    if not (_was_cut_short(old) and _latest(old) == 0) or any(map(is_late, old)):
        return False
    index = _latest(new)
    if index is None or transcript.words_and_files(old[0]) != transcript.words_and_files(
        new[index]
    ):
        return False
    last = transcript.entries(old)[-1]
    return last.kind in {"user", "result"} or _has_new_step(old, new)


def _has_new_step(old: Sequence[ModelMessage], new: Sequence[ModelMessage]) -> bool:
    return any(any(map(may_have_run, results_in(step))) for step in steps_in(without(old, new)))


def without(old: Sequence[ModelMessage], new: Sequence[ModelMessage]) -> list[ModelMessage]:
    """Return a redo's messages without the steps that it carried over from the old turns."""
    known = _times_of_responses(old)
    carried = {id(m) for step in steps_in(new) if step[0].timestamp in known for m in step}
    return [message for message in new if id(message) not in carried]


def _times_of_responses(messages: Sequence[ModelMessage]) -> set[datetime]:
    return {message.timestamp for message in messages if isinstance(message, ModelResponse)}


def _refuse_if_stale(messages: Sequence[ModelMessage], latest: str) -> None:
    shown = transcript.find(messages, latest.partition(transcript.ACTIVITY_INFIX)[0])
    if shown is None or shown.position[0] < (_latest(messages) or 0):
        message = gettext("This chat has changed since you last saw it. Look at it and try again.")
        raise Refused("stale", message)


def _lasting(steps: Sequence[Step], thread_id: str) -> list[Step]:
    """Return the steps that came late, or ran a call that was approved or is destructive."""
    if not steps:
        return []
    # Messages that were stored before they were marked are known by their approvals.
    rows = Approval.objects.filter(thread=thread_id, decision=Approval.Decision.APPROVED)
    approved = {(str(key), call) for key, call in rows.values_list("run__key", "tool_call_id")}
    lasting = []
    for response, *results in steps:
        ran = (result.tool_call_id for result in results_in(results) if may_have_run(result))
        is_marked = any(history.marks(message).get("lasting") for message in results)
        if (
            is_marked
            or is_late(response)
            or any((response.run_id, call) in approved for call in ran)
        ):
            lasting.append([response, *results[:-1], history.marked(results[-1], lasting=True)])
    return lasting


def _own_responses(messages: Sequence[ModelMessage], index: int) -> set[int]:
    """Return the ``id()`` of each message that answers the question at an index."""
    turn = takewhile(lambda message: not history.prompt_of(message), messages[index + 1 :])
    return {id(message) for message in turn if not is_late(message)}


def _was_cut_short(messages: Sequence[ModelMessage]) -> bool:
    return history.marks(messages[-1]).get("ending") in CUT_SHORT


def _latest(messages: Sequence[ModelMessage]) -> int | None:
    return next(history.prompts_newest_first(messages), None)


def _has_same_predecessor(request: RunRequest, index: int) -> bool:
    earlier = request.stored.messages[:index]
    if (before := _latest(earlier)) is None:
        return False
    return request.previous_prompt == transcript.words_and_files(earlier[before])[0]
