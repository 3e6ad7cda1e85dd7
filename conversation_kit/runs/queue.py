"""Prompts that wait for their thread's live run, its open calls, or a process to serve them."""

from dataclasses import dataclass, replace
from datetime import datetime

from django.db import IntegrityError
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.translation import gettext
from pydantic_ai.messages import ModelRequest, UserPromptPart

from conversation_kit import history
from conversation_kit.conf import conf
from conversation_kit.db.transactions import write_transaction
from conversation_kit.exceptions import Refused, busy, duplicate
from conversation_kit.files import attachments
from conversation_kit.models import Approval, ArchivedTurn, Run, Thread, WaitingPost, WaitingPrompt
from conversation_kit.requests import RunRequest
from conversation_kit.text.cleaning import database_safe

from . import inputs
from .new_threads import own_or_new


@dataclass(frozen=True, slots=True)
class Queued:
    """The answer to a request whose prompt is committed, and waits."""

    run_id: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Waiting:
    """A waiting prompt, as people are shown it."""

    number: int
    run_id: str
    prompt: str
    file_count: int
    since: datetime


def waiting_on(thread_id: str) -> list[Waiting]:
    return [_shown(row) for row in _prompts(thread_id)]


def has_prompts(request: RunRequest) -> bool:
    return _prompts(request.thread_id).exists()


def join(request: RunRequest, stored_input: str) -> Queued:
    """Add a prompt that has passed the middleware, under the claim's lock."""
    # Now, so that a bad id is refused at once, and the uploads do not expire meanwhile.
    attachments.attach(request.attachments, request.thread_id, request.identity)
    _add(request, input=stored_input, payer=request.identity.payer, passed_middleware=True)
    return Queued(request.run_id)


def leave(request: RunRequest, is_taken: bool) -> None:
    """Take a prompt out for its run, under the claim's lock. It may have been withdrawn."""
    if is_taken or not _prompts(request.thread_id).filter(client_id=request.run_id).delete()[0]:
        raise busy()


def submit(request: RunRequest) -> None:
    """Add a prompt that has yet to pass the middleware, in the caller's transaction if any."""
    with own_or_new(request) as thread:
        if thread.runs.filter(client_id=request.run_id).exists():
            raise duplicate()
        _add(request, input=inputs.dump(replace(request, agent=thread.agent)))


def store_refusal(prompt: WaitingPrompt, request: RunRequest, refusal: Refused) -> Run | None:
    """Keep a failed run and, for staff only, the words that the middleware did not let in."""
    with write_transaction():
        thread = Thread.objects.filter(pk=prompt.thread_id).select_for_update()
        if not thread.values_list("pk"):
            return None
        if Run.objects.filter(thread=prompt.thread_id, live=True).exists():
            # A thread's runs are told in the order of their keys, each after the one before it.
            WaitingPrompt.objects.filter(pk=prompt.pk).update(taken_until=None)
            return None
        if not WaitingPrompt.objects.filter(pk=prompt.pk).delete()[0]:
            return None
        run: Run = Run.objects.create(
            thread_id=prompt.thread_id,
            client_id=prompt.client_id,
            owner_id=request.user.pk,
            agent=request.agent,
            status=Run.Status.FAILED,
            error_code=database_safe(refusal.code)[:32],
            error=database_safe(str(refusal.message)),
            finished_at=timezone.now(),
        )
        words = ModelRequest([UserPromptPart(request.prompt)], run_id=str(run.key))
        ArchivedTurn.objects.create(
            thread_id=prompt.thread_id,
            reason=ArchivedTurn.Reason.REFUSED,
            position=len(request.stored.messages),
            messages=history.dump([words]),
        )
    return run


def ready() -> QuerySet[WaitingPrompt]:
    """The first prompt of each thread that is free, unless a process is starting it."""
    thread = OuterRef("thread")
    return WaitingPrompt.objects.filter(
        untaken(),
        ~Exists(WaitingPrompt.objects.filter(thread=thread, pk__lt=OuterRef("pk"))),
        ~Exists(Run.objects.filter(thread=thread, live=True)),
        ~Exists(WaitingPost.objects.filter(thread=thread)),  # Posts go first.
        ~Exists(Approval.objects.filter(thread=thread, pending=True, thread__handover="")),
    )


def untaken() -> Q:
    return Q(taken_until=None) | Q(taken_until__lt=Now())


def _prompts(thread_id: str) -> QuerySet[WaitingPrompt]:
    return WaitingPrompt.objects.filter(thread=thread_id).order_by("pk")


def _add(request: RunRequest, **fields: object) -> None:
    waiting = list(_prompts(request.thread_id).values_list("client_id", flat=True))
    if request.run_id in waiting:
        raise duplicate()
    if len(waiting) >= conf.MAX_WAITING_PROMPTS:
        message = gettext("Too many messages are waiting. Wait for an answer, or withdraw one.")
        raise Refused("rate_limited", message)
    try:
        WaitingPrompt.objects.create(
            thread_id=request.thread_id, client_id=request.run_id, **fields
        )
    except IntegrityError:  # ``submit`` holds no lock, which would last as long as its caller.
        raise duplicate() from None


def _shown(row: WaitingPrompt) -> Waiting:
    stored = inputs.load(row.input)
    return Waiting(
        number=row.pk,
        run_id=row.client_id,
        prompt=stored.request.prompt if stored else "",
        file_count=len(stored.request.attachments) + bool(stored.files) if stored else 0,
        since=row.created_at,
    )
