"""How a run ended, and what that does to its conversation."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse
from pydantic_ai.usage import RunUsage

from conversation_kit import history
from conversation_kit.history import ParsedHistory, steps
from conversation_kit.models import Approval, ArchivedTurn, Run
from conversation_kit.models.runs import CUT_SHORT

from . import approvals, arguments, failures, redo, retries, spending
from .checkpoints import Progress

logger = logging.getLogger("conversation_kit")


@dataclass(frozen=True, kw_only=True, slots=True)
class Ending:
    """All that there is to store of a run."""

    status: Run.Status
    progress: Progress = field(default_factory=Progress)
    usage: RunUsage | None = None
    #: The part of it that sub-agents had, by model.
    delegated: Mapping[str, RunUsage] = field(default_factory=dict)
    #: The calls that the run paused on.
    asked: Sequence[Approval] = ()
    cause: str = ""
    #: The exception, for staff.
    error: str = ""
    #: The seconds that the provider asked to be left alone. ``None`` if no wait would help.
    retry_after: float | None = 0
    #: What a late watcher could not tell from the conversation. See ``Run.checkpoint``.
    last_checkpoint: str = ""

    def spent(self, past: Sequence[ModelMessage], added: Sequence[ModelMessage]) -> dict[str, Any]:
        abandoned = self.status in {Run.Status.STOPPED, Run.Status.INTERRUPTED}
        return spending.spent(past, added, self.usage, abandoned or self.cause == "timeout")


@dataclass(frozen=True, kw_only=True, slots=True)
class Change:
    """What settling writes."""

    ending: Ending
    spent: dict[str, Any]
    #: The conversation afterwards, or ``None`` to leave it as it is.
    record: ParsedHistory | None = None
    #: The run's own messages, as stored.
    added: Sequence[ModelMessage] = ()
    archived: ArchivedTurn | None = None
    next_attempt: Run | None = None


def change_for(run: Run, ending: Ending, record: ParsedHistory) -> Change:
    if record.messages and record.messages[-1].run_id == str(run.key):
        return _change_after_save(run, ending, record)

    index = history.find_prompt(record.messages, run.replaces) if run.replaces else None
    past, written = record.messages[:index], _written(run, ending)
    change = Change(ending=ending, spent=ending.spent(past, written))
    if record.problem:
        logger.error("Thread %s became unreadable; run %s is archived", run.thread_id, run)
        kept = history.serialize(_completed(run, ending, past, written))
        return replace(
            change,
            ending=Ending(status=Run.Status.FAILED, cause="not_saved", error=record.problem),
            added=kept.messages,
            archived=_archived(run, ArchivedTurn.Reason.UNREADABLE, 0, kept),
        )
    if retry := _retry(run, ending, past, written):
        archived = _abandoned(run, ending, len(past), retry.abandoned)
        return replace(change, archived=archived, next_attempt=retry.run)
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
    return Change(ending=ending, spent=ending.spent(past, added), record=record, added=added)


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
        if ending.cause in failures.REJECTIONS and len(answer) <= 1:
            opening[-1] = history.marked(opening[-1], rejected=True)
        # The agent's own copy of the prompt is the fuller one: it has the system prompt.
        for index, message in enumerate(answer):
            if isinstance(message, ModelResponse):
                break
            if history.prompt_of(message):
                answer[index] = asked = history.marked(message, **history.marks(opening.pop()))
                break
    own = (message if message is asked else _not_the_users(message) for message in answer)
    return [*opening, *(_marked_if_lasting(message, ending.progress) for message in own)]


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
        if not any(isinstance(message, ModelResponse) for message in added):
            known |= approvals.known_results(approvals.last_pause(str(run.thread_id)))
        closing = replace(history.closing_results(calls, known), run_id=str(run.key))
        added.append(_marked_if_lasting(closing, progress))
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
    if not added or not steps.results_in(added[:1]) or any(map(history.prompt_of, added)):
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
    return history.marked(message, ending=ending.status.value, **cause)


def _not_the_users(message: ModelMessage) -> ModelMessage:
    return history.marked(message, from_agent=True) if history.prompt_of(message) else message


def _marked_if_lasting(message: ModelMessage, progress: Progress) -> ModelMessage:
    ran = (result for result in steps.results_in([message]) if steps.may_have_run(result))
    if any(progress.effect_of(result.tool_call_id) == "lasting" for result in ran):
        return history.marked(message, lasting=True)
    return message
