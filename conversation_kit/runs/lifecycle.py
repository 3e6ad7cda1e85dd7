"""A run's life, from work that waits to a stored answer. No other module writes a run's state.

    enqueue ─> advance ─> renew, save_checkpoint ─> settle ─> enqueue, for a later attempt
                          request_stop, reclaim

``advance``, ``request_stop`` and ``settle`` take turns on the thread's row lock. Between
``advance`` and ``settle`` a process holds the run, and writes to it only through ``held_by``.
"""

import json
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from django.db import IntegrityError
from django.db.models import (
    Case,
    CharField,
    Exists,
    F,
    OuterRef,
    Q,
    QuerySet,
    Value,
    When,
)
from django.db.models.functions import Cast, Least, Now
from django.utils import timezone
from django.utils.translation import gettext
from pydantic_ai.messages import ModelMessage, ModelRequest, UserPromptPart

from conversation_kit import history
from conversation_kit.access import policy
from conversation_kit.agent import atomic_calls
from conversation_kit.agent.claims import Claim
from conversation_kit.agent.metering import uses_in
from conversation_kit.billing import recording
from conversation_kit.billing.recording import Use
from conversation_kit.broadcast.checkpoints import Checkpoint, Progress
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.conversations.backends import get_backend
from conversation_kit.db.encryption import MissingKey
from conversation_kit.db.transactions import kit_connection, lock_thread, write_transaction
from conversation_kit.exceptions import Refused, ThreadNotFound, busy, duplicate, unreadable
from conversation_kit.files import attachments
from conversation_kit.history import ParsedHistory, transcript
from conversation_kit.models import (
    Approval,
    ArchivedTurn,
    PendingWork,
    Run,
    Thread,
    lease_lapsed,
)
from conversation_kit.models.runs import current_pause
from conversation_kit.requests import RunRequest
from conversation_kit.text.cleaning import as_title, database_safe

from . import approvals, deadlines, inputs, openings
from .changes import Change, Ending, change_for, thread_columns
from .new_threads import create_thread

Kind = PendingWork.Kind

#: How long a settled run keeps its last checkpoint for watchers that poll.
LAST_CHECKPOINT_LIFETIME = timedelta(seconds=30)


class Outdated(Exception):
    """The thread changed after it was read. Read it again and retry."""


@dataclass(frozen=True, slots=True)
class Queued:
    """The answer to a request whose prompt is committed, and waits."""

    run_id: str


class Settled(NamedTuple):
    """A run's messages as they were stored, and who had the thread then."""

    messages: Sequence[ModelMessage]
    handover: str


# Waiting


def enqueue(work: PendingWork) -> None:
    """Add work to its thread's line, in the caller's transaction."""
    if work.kind == Kind.PROMPT:
        prompts = PendingWork.objects.filter(thread=work.thread_id, kind=Kind.PROMPT)
        waiting = list(prompts.values_list("client_id", flat=True))
        if work.client_id in waiting:
            raise duplicate()
        if len(waiting) >= conf.MAX_WAITING_PROMPTS:
            message = gettext("Too many messages are waiting. Wait for an answer, or withdraw one.")
            raise Refused("rate_limited", message)
    try:
        work.save(force_insert=True)
    except IntegrityError:  # The site's code holds no lock, which would last as long as it does.
        raise duplicate() from None


def next_in_line() -> QuerySet[PendingWork]:
    """Each free thread's next work: a later attempt, then its posts, then its prompts."""
    thread, kind = OuterRef("thread"), OuterRef("kind")
    ahead = Q(kind__lt=Least(kind, Kind.PROMPT.value)) | Q(kind=kind, pk__lt=OuterRef("pk"))
    return PendingWork.objects.filter(
        ~Exists(Run.objects.filter(thread=thread, live=True)),
        ~Exists(PendingWork.objects.filter(ahead, thread=thread)),
        ~Q(kind=Kind.PROMPT) | ~Exists(_owners_calls().filter(thread=thread)),
        ~Q(kind=Kind.DEADLINE) | Q(thread__handover=""),
    )


def _owners_calls() -> QuerySet[Approval]:
    """The open calls that prompts wait for, since a prompt would deny them."""
    calls = current_pause().filter(decision=Approval.Decision.OPEN, owner_may_approve=True)
    return calls.filter(thread__handover="").exclude(kind=Approval.Kind.EXTERNAL)


def due() -> QuerySet[PendingWork]:
    is_called_off = Q(stop_requested=True) | (Q(kind=Kind.ATTEMPT) & ~Q(thread__handover=""))
    return next_in_line().filter(Q(due_at__lte=Now()) | is_called_off)


def postpone(work: QuerySet[PendingWork], seconds: float) -> bool:
    return bool(work.update(due_at=Now() + timedelta(seconds=seconds)))


# Starting


def advance(request: RunRequest, key: uuid.UUID, holder: uuid.UUID) -> Claim | Queued:
    """Decide what happens to a request, whether it is new or was rebuilt from pending work.

    It becomes a run, waits or is refused. Unless it is refused, it cannot be lost from here on.
    """
    asked = openings.Asked.of(request)  # It may scan the whole thread, so not under the lock.
    work, is_busy = request.work, False
    with write_transaction(lock=request.identity.payer if request.quotas else ""):
        if request.stored.row or work:
            is_busy = _lock_as_read(request, work.client_id if work else request.run_id)
        else:
            create_thread(request, as_title(request.prompt))
        if work:
            work = _take_out(work)
        elif asked.may_wait and _has_to_wait(request, is_busy):
            return _join_the_line(request)
        elif is_busy:
            raise busy()

        if work and work.kind == Kind.ATTEMPT:
            claim = openings.later_attempt(request, work)
            claim.run.stop_requested |= bool(request.stored.handover)
        elif work and work.kind == Kind.POST:
            claim = openings.post(request, work, key)
        else:
            _check_limits(request)
            opening = openings.to_a_person if request.stored.handover else openings.to_the_model
            claim = opening(asked, key)

        run = claim.run
        if request.leave_to_server and run.input and not claim.still_waiting:
            return _leave_to_server(claim)
        run.live, run.holder, run.heartbeat_at = True, holder, Now()
        run.prompt = history.dump(claim.opening)
        run.save(force_insert=True)
        if not (request.stored.row or request.prompt.strip()):  # Only files to name it by.
            Thread.objects.filter(pk=run.thread_id).update(title=transcript.title_of(claim.opening))
        if request.stored.pending:
            left = Approval.objects.filter(thread=run.thread_id, pending=True).order_by("pk")
            claim = replace(claim, pending=list(left))
        if any(call.kind == Approval.Kind.CLIENT for call in request.stored.pending):
            deadlines.met(run.thread_id).delete()
    return claim


def refuse(work: PendingWork, request: RunRequest, refusal: Refused) -> Run:
    """End a waiting prompt in a failed run. Only staff get the words that were not let in."""
    with write_transaction():
        lock_thread(work.thread_id)
        _take_out(work)
        attachments.release(work.thread_id, work.client_id)
        words = ModelRequest([UserPromptPart(request.prompt)], run_id=str(key := uuid.uuid4()))
        ArchivedTurn.objects.create(
            thread_id=work.thread_id,
            reason=ArchivedTurn.Reason.REFUSED,
            position=len(request.stored.messages),
            messages=history.dump([words]),
        )
        run: Run = Run.objects.create(
            key=key,
            thread_id=work.thread_id,
            client_id=work.client_id,
            owner_id=request.user.pk,
            agent=request.agent,
            status=Run.Status.FAILED,
            error_code=database_safe(refusal.code)[:32],
            error=database_safe(str(refusal.message)),
            finished_at=timezone.now(),
        )
        recording.enter(run, [], again=False)
    return run


def _lock_as_read(request: RunRequest, client_id: str) -> bool:
    """Make sure that the thread is as it was read, and say whether an answer is under way."""
    stored, thread = request.stored, lock_thread(request.thread_id)
    is_same = thread and stored.row and thread.created_at == stored.row.created_at
    if not (thread and is_same and policy.owns(request.identity, thread)):
        raise ThreadNotFound(request.thread_id)
    recent = Q(pk__gte=stored.last_run) | Q(client_id=client_id)
    found = Run.objects.filter(recent, thread=thread.pk).order_by("pk")
    runs = list(found.values("pk", "client_id", "live", "retried"))
    if any(run["client_id"] == client_id for run in runs):
        raise duplicate()
    approvals.refuse_repeats(request)
    is_live = any(run["live"] for run in runs)
    has_ended = not is_live and (stored.live or any(run["pk"] > stored.last_run for run in runs))
    if has_ended or thread.handover != stored.handover:
        raise Outdated
    return is_live or bool(runs and runs[-1]["retried"])


def _has_to_wait(request: RunRequest, is_busy: bool) -> bool:
    stored, thread = request.stored, request.thread_id
    if is_busy or (stored.paused_on and _owners_calls().filter(thread=thread).exists()):
        return True
    return bool(stored.row) and PendingWork.objects.filter(thread=thread).exists()


def _join_the_line(request: RunRequest) -> Queued:
    if not (stored := inputs.dump(request)):
        raise busy()
    _check_limits(request)
    # Now, so that a bad id is refused at once, and the uploads do not expire meanwhile.
    attachments.hold(request.attachments, request.thread_id, request.identity, request.run_id)
    enqueue(
        PendingWork(
            thread_id=request.thread_id,
            client_id=request.run_id,
            payer=request.identity.payer,
            passed_middleware=True,
            input=stored,
        )
    )
    return Queued(request.run_id)


def _leave_to_server(claim: Claim) -> Queued:
    """End a run before it begins. Its first attempt waits, and the thread is busy meanwhile."""
    run = claim.run
    attempt = PendingWork(
        thread_id=str(run.thread_id),
        kind=Kind.ATTEMPT,
        client_id=str(run.key),  # Which the opening's messages have as their run's.
        previous=run,
        input=run.input,
        messages=history.dump(claim.opening),
    )
    run.key, run.input = uuid.uuid4(), ""
    run.status, run.retried, run.finished_at = Run.Status.PAUSED, True, timezone.now()
    run.save(force_insert=True)
    enqueue(attempt)
    return Queued(run.client_id)


def _take_out(work: PendingWork) -> PendingWork:
    """Return the work as it is now. It may have been withdrawn, or have lost its turn."""
    if (current := next_in_line().filter(pk=work.pk).first()) is None:
        raise busy()
    PendingWork.objects.filter(pk=work.pk).delete()
    return current


def _check_limits(request: RunRequest) -> None:
    if problem := request.stored.history.problem:
        raise unreadable(problem)
    for check in request.quotas:
        check()


# Running


def held_by(holder: uuid.UUID | None) -> QuerySet[Run]:
    """The runs that a process may still write to. Every write by a run's process passes this."""
    return Run.objects.filter(live=True, holder=holder)


def renew(
    holder: uuid.UUID | None,
    runs: Collection[int],
    checkpoints: Mapping[int, str],
    used: Mapping[int, Sequence[Use]],
) -> tuple[set[int], dict[int, bool]]:
    """Return the runs that were written to, and the stop flag of each that is still held.

    What they have ``used`` goes along, so that others' budgets count it at no query's cost.
    """
    figures = {run: recording.run_columns(uses) for run, uses in used.items()}
    columns = {
        name: _for_each(name, {run: values[name] for run, values in figures.items()})
        for name in (["input_tokens", "output_tokens", "cost"] if used else [])
    }
    flags = held_by(holder).filter(pk__in=runs).values_list("pk", "stop_requested")
    with write_transaction():
        # Skipping locked rows: one slow deletion must not cost every other run its lease.
        stops = dict(flags.select_for_update(skip_locked=True))
        renewed = set(stops)
        Run.objects.filter(pk__in=renewed).update(
            heartbeat_at=Now(), checkpoint=_for_each("checkpoint", checkpoints), **columns
        )
        if len(renewed) < len(runs):
            stops = dict(flags.all())
    return renewed, stops


def _for_each(column: str, values: Mapping[int, Any]) -> Case:
    field: Any = Run._meta.get_field(column)
    cases = [When(pk=run, then=Value(value, field)) for run, value in values.items()]
    return Case(*cases, default=F(column), output_field=field)


def save_checkpoint(holder: uuid.UUID | None, run: int, checkpoint: str) -> bool:
    return bool(held_by(holder).filter(pk=run).update(heartbeat_at=Now(), checkpoint=checkpoint))


def note_usage(run: Run, used: Sequence[Use]) -> None:
    """Put what a live run has used so far into the ledger, where every budget check sees it."""
    figures = recording.run_columns(used)
    with write_transaction():
        lock_thread(str(run.thread_id))
        if any(use.tokens for use in used) and held_by(run.holder).filter(pk=run.pk).update(
            **figures
        ):
            recording.enter(run, used, again=_may_be_in_ledger(run))
            run.input_tokens, run.output_tokens = figures["input_tokens"], figures["output_tokens"]


def _may_be_in_ledger(run: Run) -> bool:
    return bool(run.input_tokens or run.output_tokens)


def note_call(run: Run, key: str, result: str) -> str | None:
    """Note an atomic call's result in the caller's transaction, or with "" that it has none.

    Returns the call's first note, which stands, or ``None`` if the run is no longer held.
    """
    held = held_by(run.holder).filter(pk=run.pk)
    with write_transaction():
        lock_thread(run.thread_id)  # First, as a stop does. The tool's commit may need it too.
        if (text := held.select_for_update().values_list("committed", flat=True).first()) is None:
            return None
        notes: dict[str, str] = json.loads(text or "{}")
        if key not in notes:
            held.update(committed=json.dumps(notes | {key: result}))
        return notes.get(key, result)


def request_stop(thread_id: str, run_id: str | None, owner: Q) -> bool:
    """Flag the answer under way, or withdraw the waiting prompt of this id. Says if either was."""
    line = PendingWork.objects.filter(thread=thread_id)
    runs, attempts = Run.objects.filter(thread=thread_id, live=True), line.filter(kind=Kind.ATTEMPT)
    with write_transaction():
        if not lock_thread(thread_id, owner):
            return False
        if run_id is not None:
            if line.filter(kind=Kind.PROMPT, client_id=run_id).delete()[0]:
                attachments.release(thread_id, run_id)
                return True
            runs = runs.filter(Q(client_id=run_id) | Q(request_id=run_id, attempt__gt=1))
            earlier = Q(previous__client_id=run_id) | Q(previous__request_id=run_id)
            attempts = attempts.filter(Q(client_id=run_id) | earlier)
        return bool(runs.update(stop_requested=True) or attempts.update(stop_requested=True))


def promote(thread_id: str, run_id: str, owner: Q) -> None:
    """If this prompt waits, make it the first, and stop the answer under way."""
    prompts = PendingWork.objects.filter(thread=thread_id, kind=Kind.PROMPT)
    with write_transaction():
        if not (lock_thread(thread_id, owner) and prompts.filter(client_id=run_id).exists()):
            return
        # Prompts go in the order of their keys, by which watchers also tell that they changed.
        for other in list(prompts.exclude(client_id=run_id).order_by("pk")):
            prompts.filter(pk=other.pk).delete()
            other.pk = None
            other.save(force_insert=True)
        request_stop(thread_id, None, owner)


def dead_runs() -> QuerySet[Run]:
    return Run.objects.filter(lease_lapsed(), live=True)


def reclaim(thread_id: str, holder: uuid.UUID, sparing: Collection[uuid.UUID]) -> Run | None:
    """Take a run from a process that has gone silent, in order to settle it."""
    dead = dead_runs().filter(thread=thread_id)
    run = dead.first()
    if run is None or run.key in sparing:
        return None
    if not dead.filter(pk=run.pk).update(holder=holder, heartbeat_at=Now()):
        return None
    return held_by(holder).filter(pk=run.pk).first()


def last_progress(run: Run) -> Progress:
    """Return what a run is known to have done and used, without asking its process."""
    progress = Checkpoint.of(run).progress
    # An older release's checkpoint has only messages, and the ledger may be ahead of any.
    known = [
        progress.used or recording.by_model(uses_in(progress.messages)),
        recording.entered(run),
    ]
    return replace(progress, used=max(known, key=lambda uses: recording.total_of(uses).tokens))


# Ending


async def settle(run: Run, ending: Ending) -> Settled | None:
    """Store a run's messages and close its row, however it ended. ``None`` if it is not ours."""
    if atomic_calls.has_open(ending.progress):
        note = partial(note_call, run)
        progress = await in_database_thread(atomic_calls.resolved, ending.progress, note)
        ending = replace(ending, progress=progress)
    settlement = Settlement(run, ending)
    if await get_backend().update(str(run.thread_id), settlement):
        return Settled(settlement.change.added, settlement.handover)
    await in_database_thread(_note_if_closed, run, ending)
    return None


class Settlement:
    """The steps of ``settle``, which the place that keeps the thread's text takes in order."""

    change: Change
    handover: str

    def __init__(self, run: Run, ending: Ending) -> None:
        self.run, self.ending = run, ending

    def plan(self, history: ParsedHistory) -> ParsedHistory | None:
        self.change = change_for(self.run, self.ending, history)
        if self.ending.unsavable and not (history.problem or get_backend().keeps_text_in_row):
            # A store that cannot save even what it has is only down, and the run waits for it.
            return history if history.text else ParsedHistory("[]")
        return self.change.record

    def prepare(self) -> bool:
        if self.ending.unsavable:  # Its checkpoint has all its words, should this fail too.
            return save_checkpoint(self.run.holder, self.run.pk, self.run.checkpoint)
        checkpoint = Checkpoint(self.ending.progress).dump()
        if is_held := save_checkpoint(self.run.holder, self.run.pk, checkpoint):
            _archive(self.change.archived)
        return is_held

    def commit(self, thread: Thread, **columns: str | None) -> bool:
        run, change, ending = self.run, self.change, self.change.ending
        used = self.ending.progress.used
        if not _close(run, change, used):
            return False
        if run.kind == Run.Kind.ANSWER:
            recording.enter(run, used, again=_may_be_in_ledger(run))
        self.handover = thread.handover
        Thread.objects.filter(pk=thread.pk).update(**columns, **thread_columns(thread, run, change))
        _archive(change.archived)
        if attempt := change.next_attempt:
            attempt.pk = None
            attempt.stop_requested = Run.objects.filter(pk=run.pk, stop_requested=True).exists()
            enqueue(attempt)
        if ending.asked:
            for approval in ending.asked:
                approval.pk, approval.thread_id, approval.run_id = None, thread.pk, run.pk
            Approval.objects.bulk_create(ending.asked)
        if deadline := deadlines.deadline_for(run, ending.asked):
            enqueue(deadline)
        return True


def detach(thread_ids: Sequence[str]) -> None:
    """End the runs of locked threads that are being deleted. They stay, without words, as usage."""
    runs = Run.objects.filter(thread__in=thread_ids)
    words = ["request_id", "replaces", "error", "input", "prompt", "checkpoint", "committed"]
    # A process that still lives will correct these figures, but it may be dead.
    for run in runs.filter(live=True, kind=Run.Kind.ANSWER).defer(*words):
        with suppress(MissingKey):
            run.thread, used = None, last_progress(run).used
            recording.enter(run, used, again=True)
            runs.filter(pk=run.pk).update(**recording.run_columns(used))
    runs.filter(live=True).update(live=None, status=Run.Status.STOPPED, finished_at=timezone.now())
    runs.update(thread=None, client_id=Cast("pk", CharField()), **dict.fromkeys(words, ""))


def clear_last_checkpoints(runs: QuerySet[Run]) -> None:
    settled = runs.filter(live=None, finished_at__lt=timezone.now() - LAST_CHECKPOINT_LIFETIME)
    settled.exclude(checkpoint="").update(checkpoint="")


def _close(run: Run, change: Change, used: Sequence[Use]) -> bool:
    fields: dict[str, Any] = {
        **recording.run_columns(used),
        "status": change.ending.status,
        "error_code": change.ending.cause,
        "error": change.ending.error,
        "finished_at": timezone.now(),
        "live": None,
        "retried": change.next_attempt is not None,
        "input": "",
        "prompt": "",
        "committed": "",
        "checkpoint": change.ending.last_checkpoint,
    }

    def show_on_instance() -> None:
        for name, value in fields.items():
            setattr(run, name, value)

    if is_held := bool(held_by(run.holder).filter(pk=run.pk).update(**fields)):
        kit_connection().on_commit(show_on_instance)  # Until then, another try needs the prompt.
    return is_held


def _archive(turn: ArchivedTurn | None) -> None:
    """Once, though a step is repeated. The words are compared here, as they may be encrypted."""
    if turn:
        place = {"thread_id": turn.thread_id, "reason": turn.reason, "position": turn.position}
        there = ArchivedTurn.objects.filter(**place).values_list("messages", flat=True)
        if turn.messages not in there:
            ArchivedTurn.objects.create(**place, messages=turn.messages)


def _note_if_closed(run: Run, ending: Ending) -> None:
    """The run may have ended with its thread, or in a commit whose reply never came."""
    ours = Run.objects.filter(pk=run.pk, holder=run.holder, live=None)
    spent = recording.run_columns(ending.progress.used)
    with write_transaction():  # Deleting a thread must not make its run free.
        if ours.filter(thread=None, kind=Run.Kind.ANSWER).update(**spent):
            recording.enter(ours.get(), ending.progress.used, again=True)
    if ours.exists():
        outcome = ["status", "error_code", "error", "finished_at", "live", "retried"]
        words = ["input", "prompt", "checkpoint"]
        run.refresh_from_db(from_queryset=ours, fields=[*outcome, *words, *spent])
