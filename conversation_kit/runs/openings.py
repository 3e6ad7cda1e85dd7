"""What each kind of run begins with. These are called under ``lifecycle.advance``'s lock."""

import uuid
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from pydantic_ai.messages import ModelMessage, ModelRequest, UserContent, UserPromptPart

from conversation_kit import history
from conversation_kit.access import policy
from conversation_kit.agent.claims import Claim
from conversation_kit.broadcast.checkpoints import Checkpoint
from conversation_kit.exceptions import handed_over
from conversation_kit.files import attachments
from conversation_kit.history import ParsedHistory, Result, steps
from conversation_kit.models import Approval, PendingWork, Run
from conversation_kit.requests import RunRequest

from . import approvals, contexts, inputs, redo

DECIDED = "[A call that was waiting has its outcome now, and is repeated next. Tell the user.]"


@dataclass(frozen=True, slots=True)
class Asked:
    """A request, and what it asks for."""

    request: RunRequest
    #: Where the stored question is that has the id of the request's, if there is one.
    resent: int | None

    @classmethod
    def of(cls, request: RunRequest) -> Self:
        return cls(request, redo.find_resent(request))

    @property
    def has_question(self) -> bool:
        request = self.request
        if request.decisions and self.resent is not None:
            return False  # The client's chat happens to end with the question that was paused.
        has_files = request.files or request.attachments
        return bool(request.prompt.strip() or has_files or request.replace)

    @property
    def may_wait(self) -> bool:
        request = self.request
        is_new = self.resent is None and not (request.replace or request.decisions)
        return request.if_busy == "queue" and self.has_question and is_new


def to_the_model(asked: Asked, key: uuid.UUID) -> Claim:
    request, run = asked.request, _run_for(asked.request, key)
    if asked.has_question:
        run.input = inputs.dump(request)
        return _new_turn(asked, run)
    calls = approvals.decide(request)
    opening = _late_step(request, calls, str(key)) if calls and calls[0].set_aside else []
    run.input = inputs.dump(request) if calls else ""  # Until all are decided, nothing is tried.
    return Claim(
        run=run, request=request, past=request.stored.messages, opening=opening, calls=calls
    )


def to_a_person(asked: Asked, key: uuid.UUID) -> Claim:
    """During a handover, a prompt is stored and nothing else happens. Open calls stay open."""
    request, run = asked.request, _run_for(asked.request, key)
    if not asked.has_question or request.replace or redo.redo_of(request, asked.resent):
        raise handed_over()
    run.kind = Run.Kind.MESSAGE
    message_id = request.message_id if asked.resent is None else ""
    said = question(*_words_and_files(request), str(key), message_id)
    opening = [history.marked(said, aside=True)]
    return Claim(run=run, request=request, past=(), opening=opening)


def post(request: RunRequest, work: PendingWork, key: uuid.UUID) -> Claim:
    run = Run(
        key=key,
        kind=Run.Kind.POST,
        thread_id=work.thread_id,
        client_id=work.client_id,
        author_id=work.author_id,
    )
    opening = [replace(m, run_id=str(key)) for m in ParsedHistory.parse(work.messages).messages]
    return Claim(run=run, request=request, past=(), opening=opening)


def later_attempt(request: RunRequest, work: PendingWork) -> Claim:
    run, past = work.as_attempt(), request.stored.messages
    opening = ParsedHistory.parse(work.messages).messages
    past = past[: history.find_prompt(past, run.replaces)] if run.replaces else past
    left = {call.tool_call_id for call in history.unanswered_calls([*past, *opening])}
    has_gone_on = any(message.kind == "response" for message in steps.split_late(opening)[1])
    decided = approvals.last_pause(request.thread_id, opening) if left and not has_gone_on else []
    return Claim(
        run=run,
        request=request,
        past=past,
        opening=opening,
        calls=[call for call in decided if call.tool_call_id in left],
        earlier=Checkpoint.of(run).progress,
    )


def question(text: list[str], files: list[UserContent], key: str, message_id: str) -> ModelRequest:
    content = text[0] if len(text) == 1 and not files else [*text, *files]
    prompt = ModelRequest([UserPromptPart(content)], run_id=key, timestamp=datetime.now(UTC))
    return history.marked(prompt, id=message_id or f"{key}-user")


def _run_for(request: RunRequest, key: uuid.UUID) -> Run:
    return Run(
        key=key,
        thread_id=request.thread_id,
        client_id=request.run_id,
        owner_id=request.user.pk,
        payer=request.identity.payer,
        account=request.account.key if request.account else "",
        agent=request.agent,
        model_choice=request.model_choice,
    )


def _new_turn(asked: Asked, run: Run) -> Claim:
    request, past, key = asked.request, asked.request.stored.messages, str(run.key)
    text, files = _words_and_files(request)
    message_id = request.message_id if asked.resent is None else ""
    opening: list[ModelMessage] = [] if request.stored.messages else [*request.history]
    again = redo.redo_of(request, asked.resent)
    # A prompt that was willing to wait means no harm to what staff have yet to decide.
    patient = asked.may_wait or bool(request.work)
    known = approvals.end_pause(request, patient=patient, replaced=again.responses if again else ())
    before: list[ModelMessage] = []
    after: list[ModelMessage] = []
    if again:
        policy.check_may_redo(request.agent)
        text = text or ([again.text] if again.text else [])
        files = [*again.files, *(file for file in files if file not in again.files)]
        run.replaces = history.prompt_id(past[again.index], again.index)
        past, message_id = past[: again.index], request.message_id
        opening += [steps.carried(message, key) for message in again.owed]
        before, after = (_carried(kept, known, key) for kept in (again.before, again.after))
        before = [history.marked(message, earlier=True) for message in before]
    opening += _closing([*past, *opening], known, key) if past else []
    opening += [*before, contexts.kept_on(question(text, files, key, message_id), request), *after]
    return Claim(run=run, request=request, past=past, opening=opening)


def _late_step(request: RunRequest, calls: Sequence[Approval], key: str) -> list[ModelMessage]:
    """Repeat calls that were set aside at the conversation's end, where their results will go."""
    interrupted = [copy(call) for call in request.stored.paused_on]
    approvals.set_aside(request, interrupted)
    closing = _closing(request.stored.messages, approvals.known_results(interrupted), key)
    note = history.marked(ModelRequest([UserPromptPart(DECIDED)], run_id=key), from_agent=True)
    return [*closing, note, steps.carried(approvals.repeated(calls), key)]


def _carried(
    kept: Sequence[steps.Step], known: Mapping[str, Result], key: str
) -> list[ModelMessage]:
    """The thread may have been paused on the last of these steps."""
    closed = ([*step, *_closing(step, known, key)] for step in kept)
    return [steps.carried(message, key) for step in closed for message in step]


def _closing(
    messages: Sequence[ModelMessage], known: Mapping[str, Result], key: str
) -> list[ModelMessage]:
    calls = history.unanswered_calls(messages)
    return [replace(history.closing_results(calls, known), run_id=key)] if calls else []


def _words_and_files(request: RunRequest) -> tuple[list[str], list[UserContent]]:
    uploads = attachments.attach(request.attachments, request.thread_id, request.identity)
    return [request.prompt] if request.prompt.strip() else [], [*request.files, *uploads]
