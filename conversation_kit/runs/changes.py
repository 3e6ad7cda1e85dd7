"""How a run ended, and what that does to its conversation."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from django.utils import timezone
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse

from conversation_kit import history
from conversation_kit.agent import arguments, failures
from conversation_kit.broadcast.checkpoints import Progress
from conversation_kit.history import ParsedHistory, endings, steps, transcript
from conversation_kit.models import Approval, ArchivedTurn, PendingWork, Run, Thread
from conversation_kit.models.runs import CUT_SHORT

from . import approvals, redo, retries

logger = logging.getLogger("conversation_kit")


@dataclass(frozen=True, kw_only=True, slots=True)
class Ending:
    """All that there is to store of a run."""

    status: Run.Status
    progress: Progress = field(default_factory=Progress)
    #: The calls that the run paused on.
    asked: Sequence[Approval] = ()
    cause: str = ""
    #: The exception, for staff.
    error: str = ""
    #: The seconds that the provider asked to be left alone. ``None`` if no wait would help.
    retry_after: float | None = 0
    #: What a late watcher could not tell from the conversation. See ``Run.checkpoint``.
    last_checkpoint: str = ""
    #: The conversation has refused the run's messages, so they go to the archive.
    unsavable: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class Change:
    """What settling writes."""

    ending: Ending
    #: The conversation afterwards, or ``None`` to leave it as it is.
    record: ParsedHistory | None = None
    #: The run's own messages, as stored.
    added: Sequence[ModelMessage] = ()
    archived: ArchivedTurn | None = None
    next_attempt: PendingWork | None = None


def change_for(run: Run, ending: Ending, record: ParsedHistory) -> Change:
    if record.messages and record.messages[-1].run_id == str(run.key):
        return _change_after_save(run, ending, record)

    index = history.find_prompt(record.messages, run.replaces) if run.replaces else None
    past, written = record.messages[:index], _written(run, ending)
    change = Change(ending=ending)
    if record.problem or ending.unsavable:
        return _kept_apart(change, run, record.problem, past, written)
    if retry := _retry(run, ending, past, written):
        archived = _abandoned(run, ending, len(past), retry.abandoned)
        return replace(change, archived=archived, next_attempt=retry.work)
    added = _completed(run, ending, past, written)
    if index is None:
        record, added = _with_edited_arguments(run, record, added)
    elif ending.status in CUT_SHORT and not redo.replaces_though_cut_short(
        record.messages[index:], added
    ):
        return _keeping_old_turns(change, run, record, index, added)
    else:
        record, replaced = record.split(index)
        change = replace(
            change, archived=_archived(run, ArchivedTurn.Reason.REPLACED, index, replaced)
        )
    return _extended(change, record, added)


def thread_columns(thread: Thread, run: Run, change: Change) -> dict[str, Any]:
    """Return what else a settled run changes in its thread's row."""
    columns: dict[str, Any] = {"updated_at": timezone.now()}
    if change.record:
        columns["message_count"] = len(change.record.messages)
        columns["title"] = _title(thread, change.archived, change.record.messages)
    is_stopped = change.ending.status == Run.Status.STOPPED
    if change.added and run.kind != Run.Kind.MESSAGE and not is_stopped:
        columns["unread"] = True
    return columns


def _title(row: Thread, turn: ArchivedTurn | None, messages: Sequence[ModelMessage]) -> str:
    """Keep a title, unless it quotes a question that has just been edited away."""
    is_replaced = turn and turn.reason == ArchivedTurn.Reason.REPLACED
    replaced = ParsedHistory.parse(turn.messages).messages if turn and is_replaced else ()
    is_outdated = not row.title or (not row.title_by and row.title == transcript.title_of(replaced))
    return transcript.title_of(messages) if is_outdated else row.title


def _kept_apart(
    change: Change,
    run: Run,
    problem: str,
    past: Sequence[ModelMessage],
    written: Sequence[ModelMessage],
) -> Change:
    """The conversation cannot be read, or cannot be saved with the run's messages."""
    error = problem or "The conversation could not be saved."
    logger.error("Run %s on thread %s cannot join its conversation: %s", run, run.thread_id, error)
    kept = history.serialize(_completed(run, change.ending, past, written))
    reason = ArchivedTurn.Reason.UNREADABLE if problem else ArchivedTurn.Reason.ABANDONED
    return replace(
        change,
        ending=Ending(status=Run.Status.FAILED, cause="not_saved", error=error),
        added=kept.messages,
        archived=_archived(run, reason, len(past), kept),
    )


def _change_after_save(run: Run, ending: Ending, record: ParsedHistory) -> Change:
    """A site's store has the run's messages already, from a try that did not close its row."""
    added = [message for message in record.messages if message.run_id == str(run.key)]
    past = record.messages[: -len(added)]
    if ending.status in CUT_SHORT and history.unanswered_calls(record.messages):
        # It had paused, and its approvals died with its process. Go on from the checkpoint.
        seed = [m for m in ParsedHistory.parse(run.prompt).messages if not m.run_id]
        before, _ = record.split(len(past) - len(seed))
        change = change_for(run, ending, before)
        return replace(change, record=change.record or before)
    if ending.status in CUT_SHORT:  # Its process may have died, but only after the run had ended.
        ending = _as_saved(ending, added[-1])
    return Change(ending=ending, record=record, added=added)


def _as_saved(ending: Ending, last: ModelMessage) -> Ending:
    marks = history.marks(last)
    if marks.get("ending") in CUT_SHORT:
        return replace(ending, status=Run.Status(marks["ending"]), cause=marks.get("cause", ""))
    return replace(ending, status=Run.Status.FINISHED, cause="")


def stamped(run: Run, ending: Ending) -> list[ModelMessage]:
    ids = {"run_id": str(run.key), "conversation_id": run.thread_id}
    return [replace(message, **ids) for message in ending.progress.messages if message.parts]


def _retry(
    run: Run, ending: Ending, past: Sequence[ModelMessage], written: Sequence[ModelMessage]
) -> retries.Retry | None:
    if ending.cause not in failures.PASSING or ending.retry_after is None:
        return None
    at_once = ending.status == Run.Status.INTERRUPTED
    pause = 0 if at_once else max(ending.retry_after, retries.backoff(run.attempt))
    return retries.plan(run, ending.progress, pause, past, written)


def _written(run: Run, ending: Ending) -> list[ModelMessage]:
    """Join the claim's messages to the agent's."""
    opening, answer = list(ParsedHistory.parse(run.prompt).messages), stamped(run, ending)
    asked = None
    if opening and history.prompt_of(opening[-1]):
        # The agent's own copy of the prompt is the fuller one: it has the system prompt.
        for index, message in enumerate(answer):
            if isinstance(message, ModelResponse):
                break
            if history.prompt_of(message):
                answer[index] = asked = history.marked(message, **history.marks(opening.pop()))
                break
    return [*opening, *(m if m is asked else _not_the_users(m) for m in answer)]


def _completed(
    run: Run, ending: Ending, past: Sequence[ModelMessage], written: Sequence[ModelMessage]
) -> list[ModelMessage]:
    """Leave the thread ready for a prompt, and say how the run ended."""
    added, progress = list(written), ending.progress
    if ending.status == Run.Status.PAUSED:
        if added and isinstance(added[-1], ModelRequest):  # A pause is not an interruption.
            added[-1] = replace(added[-1], state="complete")
        return added
    if calls := history.unanswered_calls([*past, *added]):
        ids = (call.tool_call_id for call in calls)
        known = {key: history.NEVER_RAN for key in ids if progress.effect_of(key) is None}
        if not any(isinstance(message, ModelResponse) for message in steps.split_late(added)[1]):
            known |= approvals.known_results(approvals.last_pause(str(run.thread_id), added))
        closing = replace(history.closing_results(calls, known), run_id=str(run.key))
        added.append(progress.marked(closing))
    if added and ending.status in CUT_SHORT:
        added[-1] = _with_ending(added[-1], ending)
    return added


def _keeping_old_turns(
    change: Change, run: Run, record: ParsedHistory, index: int, added: Sequence[ModelMessage]
) -> Change:
    """A redo was cut short. Its words go to the archive, unless it did something lasting."""
    own = redo.without(record.messages[index:], added)
    stays: list[ModelMessage] = []
    if calls := history.unanswered_calls(record.messages):  # The claim ended their pause.
        known = approvals.known_results(approvals.last_pause(str(run.thread_id)))
        closing = replace(history.closing_results(calls, known), run_id=str(run.key))
        stays.append(_with_ending(closing, change.ending))
    if any(history.marks(message).get("lasting") for message in own):
        question = next(history.prompts_newest_first(own))
        stays += [history.marked(own[question], id=f"{run.key}-user"), *own[question + 1 :]]
        stays[-1] = _with_ending(stays[-1], change.ending)
    else:
        change = replace(change, archived=_abandoned(run, change.ending, index, own))
    return _extended(change, record, stays) if stays else change


def _with_edited_arguments(
    run: Run, record: ParsedHistory, added: list[ModelMessage]
) -> tuple[ParsedHistory, list[ModelMessage]]:
    """Make the call that a run resumed say what ran. Its approval keeps what the model asked."""
    begins_anew = any(history.prompt_of(message) or steps.is_late(message) for message in added)
    if begins_anew or not steps.results_in(added[:1]):
        return record, added
    edited = arguments.with_edits(record.messages, approvals.last_pause(str(run.thread_id)))
    if edited is None:
        return record, added
    index, response = edited
    record = record.split(index)[0].extended([response, *record.messages[index + 1 :]])
    return record, [history.marked(added[0], edited=True), *added[1:]]


def _extended(change: Change, record: ParsedHistory, added: Sequence[ModelMessage]) -> Change:
    extended = record.extended(added)
    return replace(change, record=extended, added=extended.messages[len(record.messages) :])


def _abandoned(
    run: Run, ending: Ending, position: int, messages: Sequence[ModelMessage]
) -> ArchivedTurn | None:
    if not messages:
        return None
    kept = history.serialize([*messages[:-1], _with_ending(messages[-1], ending)])
    return _archived(run, ArchivedTurn.Reason.ABANDONED, position, kept)


def _archived(run: Run, reason: str, position: int, kept: ParsedHistory) -> ArchivedTurn:
    return ArchivedTurn(
        thread_id=run.thread_id, reason=reason, position=position, messages=kept.text or ""
    )


def _with_ending(message: ModelMessage, ending: Ending) -> ModelMessage:
    cause = {"cause": ending.cause} if ending.cause else {}
    if told := endings.own_message(ending.cause, ending.error):
        cause["told"] = told
    return history.marked(message, ending=ending.status.value, **cause)


def _not_the_users(message: ModelMessage) -> ModelMessage:
    return history.marked(message, from_agent=True) if history.prompt_of(message) else message
