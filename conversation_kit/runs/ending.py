"""How a run ended, and what that does to its conversation."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse
from pydantic_ai.usage import RunUsage

from conversation_kit import history
from conversation_kit.history import ParsedHistory
from conversation_kit.models import Approval, ArchivedTurn, Run

from . import approvals, failures, redo, spending

logger = logging.getLogger("conversation_kit")

CUT_SHORT = {Run.Status.STOPPED, Run.Status.FAILED, Run.Status.INTERRUPTED}


@dataclass(frozen=True, kw_only=True, slots=True)
class Ending:
    status: Run.Status
    #: What the agent added.
    messages: Sequence[ModelMessage] = ()
    usage: RunUsage | None = None
    #: The calls that the run paused on.
    asked: Sequence[Approval] = ()
    code: str = ""
    error: str = ""

    def spent(self, past: Sequence[ModelMessage], added: Sequence[ModelMessage]) -> dict[str, Any]:
        abandoned = self.status in {Run.Status.STOPPED, Run.Status.INTERRUPTED}
        return spending.spent(past, added, self.usage, abandoned or self.code == "timeout")


@dataclass(frozen=True, kw_only=True, slots=True)
class Change:
    """What settling writes."""

    ending: Ending
    #: The conversation afterwards, or ``None`` to leave it as it is.
    record: ParsedHistory | None
    #: The run's own messages, as stored.
    added: Sequence[ModelMessage]
    archived: ArchivedTurn | None = None
    spent: dict[str, Any]


def change_for(run: Run, ending: Ending, record: ParsedHistory) -> Change:
    key, archived = str(run.key), None
    if record.messages and record.messages[-1].run_id == key:  # An earlier attempt saved it.
        added = [message for message in record.messages if message.run_id == key]
        spent = ending.spent(record.messages[: -len(added)], added)
        return Change(ending=ending, record=record, added=added, spent=spent)

    index = history.find_prompt(record.messages, run.replaces) if run.replaces else None
    if index is not None and _regenerated_nothing(run, ending, record.messages[index]):
        spent = ending.spent(record.messages[:index], stamped(run, ending))
        return Change(ending=ending, record=None, added=[], spent=spent)
    if index is not None:
        record, replaced = record.split(index)
        archived = ArchivedTurn(
            thread_id=run.thread_id, position=index, messages=replaced.text or ""
        )
    added = _completed(run, ending, record.messages)
    spent = ending.spent(record.messages, added)
    if record.problem:
        logger.error("Thread %s became unreadable; run %s is archived", run.thread_id, run)
        kept = history.serialize(added)
        archived = ArchivedTurn(
            thread_id=run.thread_id,
            reason=ArchivedTurn.Reason.UNREADABLE,
            position=0,
            messages=kept.text or "",
        )
        ending = Ending(status=Run.Status.FAILED, code="not_saved", error=record.problem)
        return Change(
            ending=ending, record=None, added=kept.messages, archived=archived, spent=spent
        )
    extended = record.extended(added)
    added = list(extended.messages[len(record.messages) :])
    return Change(ending=ending, record=extended, added=added, archived=archived, spent=spent)


def stamped(run: Run, ending: Ending) -> list[ModelMessage]:
    ids = {"run_id": str(run.key), "conversation_id": run.thread_id}
    return [replace(message, **ids) for message in ending.messages if message.parts]  # type: ignore[arg-type]


def _regenerated_nothing(run: Run, ending: Ending, old_prompt: ModelMessage) -> bool:
    """If so, the old answer is better than none."""
    if any(isinstance(message, ModelResponse) and message.parts for message in ending.messages):
        return False
    new_prompt = ParsedHistory.parse(run.prompt).messages[-1]
    return redo.words_and_files(new_prompt) == redo.words_and_files(old_prompt)


def _completed(run: Run, ending: Ending, past: Sequence[ModelMessage]) -> list[ModelMessage]:
    """Join the claim's messages to the agent's, and leave the thread ready for a prompt."""
    opening, answer = list(ParsedHistory.parse(run.prompt).messages), stamped(run, ending)
    asked = None
    if opening:
        prompt = opening[-1]
        if ending.code in failures.REJECTIONS and len(answer) <= 1:
            opening[-1] = prompt = history.marked(prompt, rejected=True)
        # The agent's own copy of the prompt is the fuller one: it has the system prompt.
        for index, message in enumerate(answer):
            if isinstance(message, ModelResponse):
                break
            if history.prompt_of(message):
                answer[index] = asked = history.marked(message, **history.marks(opening.pop()))
                break
    added = [*opening, *(m if m is asked else _not_the_users(m) for m in answer)]

    if ending.status == Run.Status.PAUSED:
        if added and isinstance(added[-1], ModelRequest):  # A pause is not an interruption.
            added[-1] = replace(added[-1], state="complete")
        return added
    if calls := history.unanswered_calls([*past, *added]):
        resumed = not any(isinstance(message, ModelResponse) for message in added)
        known = approvals.known_results(_last_pause(run)) if resumed else {}
        added.append(replace(history.closing_results(calls, known), run_id=str(run.key)))
    if added and ending.status in CUT_SHORT:
        added[-1] = history.marked(added[-1], ending=ending.status.value)
    return added


def _not_the_users(message: ModelMessage) -> ModelMessage:
    return history.marked(message, from_agent=True) if history.prompt_of(message) else message


def _last_pause(run: Run) -> list[Approval]:
    asked = Approval.objects.filter(thread=run.thread_id)
    return list(asked.filter(run=asked.order_by("-run").values("run")[:1]))
