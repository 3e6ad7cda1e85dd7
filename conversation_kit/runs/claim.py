"""The transaction that accepts a prompt. After it, the prompt cannot be lost."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.translation import gettext
from pydantic_ai.messages import ModelMessage, ModelRequest, UserContent, UserPromptPart

from conversation_kit import attachments, history, transcript
from conversation_kit.exceptions import Refused, ThreadNotFound, unreadable
from conversation_kit.models import Approval, Run, Thread, Tombstone
from conversation_kit.requests import RunRequest
from conversation_kit.text import as_title
from conversation_kit.transactions import write_transaction

from . import approvals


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
    with write_transaction(lock=run.payer if request.quotas else ""):
        if request.stored.row:
            _take_thread(request)
        else:
            _create_thread(request)
        if problem := request.stored.record.problem:
            raise unreadable(problem)
        for check in request.quotas:
            check()
        claimed = _new_turn(request, run) if _has_new_turn(request) else _resumed(request, run)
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
    same = Thread.objects.filter(pk=request.thread_id, created_at=stored.row.created_at)
    if not same.filter(request.identity.owned).select_for_update().values_list("pk"):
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


def _has_new_turn(request: RunRequest) -> bool:
    if request.decisions and _resent_prompt(request) is not None:
        return False  # The client's chat happens to end with the question that was paused.
    return bool(request.prompt.strip() or request.files or request.attachments or request.replace)


def _resumed(request: RunRequest, run: Run) -> Claim:
    return Claim(
        run=run, request=request, past=request.stored.messages, calls=approvals.decide(request)
    )


def _new_turn(request: RunRequest, run: Run) -> Claim:
    past = request.stored.messages
    text = [request.prompt] if request.prompt.strip() else []
    files: list[UserContent] = [
        *request.files,
        *attachments.attach(request.attachments, request.thread_id, request.identity),
    ]
    message_id = request.message_id
    if (index := _replaced_prompt(request)) is not None:
        old_text, old_files = _split(past[index])
        text, files = text or old_text, files or old_files
        run.replaces, past = history.prompt_id(past[index], index), past[:index]
    elif _resent_prompt(request) is not None:
        message_id = ""

    denials = approvals.deny_pending(request)
    opening: list[ModelMessage] = [] if request.stored.messages else [*request.history]
    if calls := history.unanswered_calls(past):
        opening.append(replace(history.closing_results(calls, denials), run_id=str(run.key)))
    content = text[0] if len(text) == 1 and not files else [*text, *files]
    prompt = ModelRequest([UserPromptPart(content)], run_id=str(run.key), timestamp=timezone.now())
    opening.append(history.marked(prompt, id=message_id or f"{run.key}-user"))
    return Claim(run=run, request=request, past=past, opening=opening)


def _resent_prompt(request: RunRequest) -> int | None:
    if not request.message_id:
        return None
    return history.find_prompt(request.stored.messages, request.message_id)


def _replaced_prompt(request: RunRequest) -> int | None:
    messages = request.stored.messages
    if request.replace:
        if (index := history.find_prompt(messages, request.replace)) is None:
            raise Refused("invalid", gettext("The message to replace is not in this chat."))
        return index
    if (index := _resent_prompt(request)) is None:
        return None
    # AG-UI clients regenerate and edit by resending the chat up to a stored message. A lone
    # message with other words is more likely an id used twice, and must not cut the history.
    unchanged = _split(messages[index])[0] == [request.prompt]
    return index if unchanged or request.untrusted.history else None


def _split(message: ModelMessage) -> tuple[list[str], list[UserContent]]:
    """Return a stored prompt's words and its files."""
    prompt = history.prompt_of(message)
    assert prompt
    items = [prompt.content] if isinstance(prompt.content, str) else prompt.content
    entry = transcript.entry_for(prompt)
    assert entry
    return [entry.text] if entry.text else [], [i for i in items if transcript.files_in([i])]
