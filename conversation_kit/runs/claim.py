"""The transaction that accepts a prompt. After it, the prompt cannot be lost."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from django.db.models import Q
from django.db.models.functions import Now
from django.utils.translation import gettext
from pydantic_ai.messages import ModelMessage, ModelRequest, UserContent, UserPromptPart

from conversation_kit import history
from conversation_kit.access import policy
from conversation_kit.db.transactions import write_transaction
from conversation_kit.exceptions import Refused, ThreadNotFound, unreadable
from conversation_kit.files import attachments
from conversation_kit.models import Approval, Run, Thread, Tombstone
from conversation_kit.requests import RunRequest
from conversation_kit.text.cleaning import as_title

from . import approvals, redo


class Outdated(Exception):
    """The thread changed after it was read. Read it again and retry."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Claim:
    run: Run
    request: RunRequest
    #: The stored messages that the run continues from.
    past: Sequence[ModelMessage]
    #: What the claim itself adds: any seed, results for calls left open, and last the prompt.
    opening: Sequence[ModelMessage] = ()
    #: On a resumed run, the calls that the thread was paused on, with their decisions.
    calls: Sequence[Approval] = field(default_factory=list)

    @property
    def prompt(self) -> UserPromptPart | None:
        return history.prompt_of(self.opening[-1]) if self.opening else None

    @property
    def still_waiting(self) -> bool:
        return any(call.decision == Approval.Decision.OPEN for call in self.calls)


def claim(request: RunRequest, key: uuid.UUID, holder: uuid.UUID) -> Claim:
    run = Run(
        key=key,
        thread_id=request.thread_id,
        client_id=request.run_id,
        owner_id=request.user.pk,
        payer=request.identity.payer,
        agent=request.agent,
        live=True,
        holder=holder,
        heartbeat_at=Now(),
    )
    resent = redo.find_resent(request)  # It may scan the whole thread, so not under the lock.
    is_new_turn = _has_new_turn(request, resent)
    with write_transaction(lock=run.payer if request.quotas else ""):
        if request.stored.row:
            _take_thread(request)
        else:
            _create_thread(request)
        if problem := request.stored.history.problem:
            raise unreadable(problem)
        for check in request.quotas:
            check()
        claimed = _new_turn(request, run, resent) if is_new_turn else _resumed(request, run)
        run.prompt = history.dump(claimed.opening)
        run.save(force_insert=True)
    return claimed


def _create_thread(request: RunRequest) -> None:
    Thread.objects.create(
        pk=request.thread_id,
        owner_id=request.user.pk,
        guest=request.identity.guest,
        agent=request.agent,
        title=as_title(request.prompt),
    )
    if Tombstone.covers(request.thread_id):
        raise ThreadNotFound(request.thread_id)


def _take_thread(request: RunRequest) -> None:
    stored = request.stored
    assert stored.row
    same = policy.own_threads(request.identity).filter(
        pk=request.thread_id, created_at=stored.row.created_at
    )
    if not same.select_for_update().values_list("pk"):
        raise ThreadNotFound(request.thread_id)
    since = Q(pk__gt=stored.last_run) | Q(live=True) | Q(client_id=request.run_id)
    runs = Run.objects.filter(since, thread=request.thread_id)
    found = dict(runs.values_list("client_id", "live"))
    if request.run_id in found:
        raise Refused("duplicate", gettext("This message was already received."))
    if any(found.values()):
        raise Refused("busy", gettext("An answer is still being written."))
    if found or stored.live:
        raise Outdated


def _has_new_turn(request: RunRequest, resent: int | None) -> bool:
    if request.decisions and resent is not None:
        return False  # The client's chat happens to end with the question that was paused.
    return bool(request.prompt.strip() or request.files or request.attachments or request.replace)


def _resumed(request: RunRequest, run: Run) -> Claim:
    return Claim(
        run=run, request=request, past=request.stored.messages, calls=approvals.decide(request)
    )


def _new_turn(request: RunRequest, run: Run, resent: int | None) -> Claim:
    past = request.stored.messages
    text = [request.prompt] if request.prompt.strip() else []
    files: list[UserContent] = [
        *request.files,
        *attachments.attach(request.attachments, request.thread_id, request.identity),
    ]
    message_id = request.message_id if resent is None else ""
    if again := redo.redo_of(request, resent):
        text = text or ([again.text] if again.text else [])
        files = [*again.files, *(file for file in files if file not in again.files)]
        if again.replaces:
            run.replaces = history.prompt_id(past[again.index], again.index)
            past, message_id = past[: again.index], request.message_id

    known = approvals.deny_pending(request)
    opening: list[ModelMessage] = [] if request.stored.messages else [*request.history]
    if calls := history.unanswered_calls(past):
        opening.append(replace(history.closing_results(calls, known), run_id=str(run.key)))
    content = text[0] if len(text) == 1 and not files else [*text, *files]
    prompt = ModelRequest(
        [UserPromptPart(content)], run_id=str(run.key), timestamp=datetime.now(UTC)
    )
    opening.append(history.marked(prompt, id=message_id or f"{run.key}-user"))
    return Claim(run=run, request=request, past=past, opening=opening)
