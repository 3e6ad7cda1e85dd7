"""The transaction that accepts a prompt. After it, the prompt cannot be lost."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from django.db.models.functions import Now
from django.utils import timezone
from pydantic_ai.messages import ModelMessage, ModelRequest, UserContent, UserPromptPart

from conversation_kit import history
from conversation_kit.access import policy
from conversation_kit.db import statements
from conversation_kit.db.transactions import write_transaction
from conversation_kit.exceptions import ThreadNotFound, busy, duplicate, handed_over, unreadable
from conversation_kit.files import attachments
from conversation_kit.history import steps, transcript
from conversation_kit.models import Approval, Run, Thread
from conversation_kit.requests import RunRequest
from conversation_kit.storage.rows import update_row
from conversation_kit.text.cleaning import as_title

from . import approvals, inputs, queue, redo
from .checkpoints import Progress
from .new_threads import create_thread

#: A thread's runs that are newer than a request's view of it, or live, or have its id.
IN_THE_WAY = (
    f"SELECT client_id, live FROM {Run._meta.db_table}"  # noqa: S608
    " WHERE thread_id = %s AND (id > %s OR live = TRUE OR client_id = %s)"
)


class Outdated(Exception):
    """The thread changed after it was read. Read it again and retry."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Claim:
    """A committed run, with all that executing it needs."""

    run: Run
    request: RunRequest
    #: The stored messages that the run continues from.
    past: Sequence[ModelMessage]
    #: What the run begins with: any seed, results for calls left open, the prompt, and any
    #: steps carried over from an earlier answer to it.
    opening: Sequence[ModelMessage] = ()
    #: On a resumed run, the calls that the thread was paused on, with their decisions.
    calls: Sequence[Approval] = ()
    #: On a later attempt, the calls that earlier ones began.
    earlier: Progress = field(default_factory=Progress)

    @property
    def prompt(self) -> UserPromptPart | None:
        """The prompt, if the run goes on from there and not from a tool's result."""
        return history.prompt_of(self.opening[-1]) if self.opening else None

    @property
    def still_waiting(self) -> bool:
        return any(call.decision == Approval.Decision.OPEN for call in self.calls)


def claim(request: RunRequest, key: uuid.UUID, holder: uuid.UUID) -> Claim | queue.Queued:
    run = Run(
        key=key,
        thread_id=request.thread_id,
        client_id=request.run_id,
        owner_id=request.user.pk,
        payer=request.identity.payer,
        account=request.account.key if request.account else "",
        agent=request.agent,
        model_choice=request.model_choice,
        live=True,
        holder=holder,
        heartbeat_at=Now(),
        input=inputs.dump(request),
    )
    resent = redo.find_resent(request)  # It may scan the whole thread, so not under the lock.
    is_new_turn = _has_new_turn(request, resent)
    is_plain = is_new_turn and resent is None and not (request.replace or request.decisions)
    may_wait = request.if_busy == "queue" and is_plain
    with write_transaction(lock=run.payer if request.quotas else ""):
        if not request.stored.row:
            create_thread(request, as_title(request.prompt))
        is_live = bool(request.stored.row) and _lock_thread(request)
        is_taken = is_live or bool(request.stored.pending and not request.stored.handover)
        if request.waited:
            queue.leave(request, is_taken)
        waits = may_wait and bool(request.stored.row) and (is_taken or queue.has_prompts(request))
        if (is_live and not waits) or (waits and not run.input):
            raise busy()
        if problem := request.stored.history.problem:
            raise unreadable(problem)
        for check in request.quotas:
            check()
        if waits:
            return queue.join(request, run.input)
        if request.stored.handover:
            claimed = _to_a_person(request, run, resent)
        else:
            claimed = _new_turn(request, run, resent) if is_new_turn else _resumed(request, run)
        run.prompt = history.dump(claimed.opening)
        statements.insert(run)
        if not (request.stored.row or request.prompt.strip()):  # Only files to name it by.
            title = transcript.title_of(claimed.opening)
            Thread.objects.filter(pk=request.thread_id).update(title=title)
    return claimed


def _lock_thread(request: RunRequest) -> bool:
    """Make sure that the thread is as it was read, and return whether it has a live run."""
    stored = request.stored
    assert stored.row
    same = {"id": request.thread_id, "created_at": stored.row.created_at}
    same |= policy.owner_columns(request.identity)
    if not update_row(same | {"handover": stored.handover}, updated_at=timezone.now()):
        is_there = Thread.objects.filter(**same).exists()
        raise Outdated if is_there else ThreadNotFound(request.thread_id)
    found = dict(
        statements.rows(Run, IN_THE_WAY, request.thread_id, stored.last_run, request.run_id)
    )
    if request.run_id in found:
        raise duplicate()
    approvals.refuse_repeats(request)
    if (found or stored.live) and not any(found.values()):
        raise Outdated
    return bool(found)


def _has_new_turn(request: RunRequest, resent: int | None) -> bool:
    if request.decisions and resent is not None:
        return False  # The client's chat happens to end with the question that was paused.
    return bool(request.prompt.strip() or request.files or request.attachments or request.replace)


def _resumed(request: RunRequest, run: Run) -> Claim:
    return Claim(
        run=run, request=request, past=request.stored.messages, calls=approvals.decide(request)
    )


def _new_turn(request: RunRequest, run: Run, resent: int | None) -> Claim:
    past, key = request.stored.messages, str(run.key)
    text, files = _words_and_files(request)
    message_id, kept = request.message_id if resent is None else "", []
    opening: list[ModelMessage] = [] if request.stored.messages else [*request.history]
    if again := redo.redo_of(request, resent):
        policy.check_may_redo(request.agent)
        text = text or ([again.text] if again.text else [])
        files = [*again.files, *(file for file in files if file not in again.files)]
        run.replaces = history.prompt_id(past[again.index], again.index)
        past, message_id = past[: again.index], request.message_id
        opening += [steps.carried(message, key) for message in again.owed]
        kept = [steps.carried(message, key) for step in again.steps for message in step]

    known = approvals.deny_pending(request)
    if past and (calls := history.unanswered_calls([*past, *opening])):
        opening.append(replace(history.closing_results(calls, known), run_id=key))
    opening += [question(text, files, key, message_id), *kept]
    return Claim(run=run, request=request, past=past, opening=opening)


def _to_a_person(request: RunRequest, run: Run, resent: int | None) -> Claim:
    """During a handover, a prompt is stored and nothing else happens. Open calls stay open."""
    if not _has_new_turn(request, resent) or request.replace or redo.redo_of(request, resent):
        raise handed_over()
    run.kind, run.input = Run.Kind.MESSAGE, ""
    message_id = request.message_id if resent is None else ""
    said = question(*_words_and_files(request), str(run.key), message_id)
    opening = [history.marked(said, aside=True)]
    return Claim(run=run, request=request, past=(), opening=opening, calls=request.stored.pending)


def _words_and_files(request: RunRequest) -> tuple[list[str], list[UserContent]]:
    uploads = attachments.attach(request.attachments, request.thread_id, request.identity)
    return [request.prompt] if request.prompt.strip() else [], [*request.files, *uploads]


def question(text: list[str], files: list[UserContent], key: str, message_id: str) -> ModelRequest:
    content = text[0] if len(text) == 1 and not files else [*text, *files]
    prompt = ModelRequest([UserPromptPart(content)], run_id=key, timestamp=datetime.now(UTC))
    return history.marked(prompt, id=message_id or f"{key}-user")
