"""The one way out for every ending: store the run's messages, and close its row."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from django.db.models.functions import Now
from django.dispatch import Signal
from django.utils import timezone
from pydantic_ai.messages import ModelMessage

from conversation_kit import signals
from conversation_kit.billing import delegation
from conversation_kit.concurrency.workers import in_database_thread, in_site_thread
from conversation_kit.db import statements
from conversation_kit.db.transactions import kit_connection
from conversation_kit.history import ParsedHistory, transcript
from conversation_kit.models import Approval, ArchivedTurn, Run, Spend, Thread
from conversation_kit.storage.backends import get_backend

from .checkpoints import Checkpoint
from .ending import Change, Ending, change_for, stamped
from .leases import holding


class Settled(NamedTuple):
    """A run's messages as they were stored, and who had the thread then."""

    messages: Sequence[ModelMessage]
    handover: str


async def announce(signal: Signal, **arguments: object) -> None:
    if signal.has_listeners(Run):
        await in_site_thread(signal.send_robust, Run, **arguments)


async def announce_run(signal: Signal, run: Run) -> None:
    if run.kind == Run.Kind.ANSWER:
        await announce(signal, run=run, thread_id=run.thread_id)


async def settle(
    run: Run, ending: Ending, send: Callable[[Signal, Run], Awaitable[None]] = announce_run
) -> Settled | None:
    """Store a run. Returns ``None`` if it is no longer ours to store."""
    settlement = Settlement(run, ending)
    committed = await get_backend().update(str(run.thread_id), settlement)
    if committed or await in_database_thread(_closed_while_ours, run, ending):
        await send(signals.run_finished, run)
    return Settled(settlement.change.added, settlement.handover) if committed else None


class Settlement:
    """The update that ends a run."""

    change: Change
    handover: str

    def __init__(self, run: Run, ending: Ending) -> None:
        self.run, self.ending = run, ending

    def plan(self, history: ParsedHistory) -> ParsedHistory | None:
        self.change = change_for(self.run, self.ending, history)
        return self.change.record

    def prepare(self) -> bool:
        checkpoint = Checkpoint(self.ending.progress).dump()
        held = Run.objects.filter(pk=self.run.pk, **holding(self.run.holder))
        if not held.update(heartbeat_at=Now(), checkpoint=checkpoint):
            return False
        _archive(self.change)
        return True

    def commit(self, thread: Thread, **columns: str | None) -> bool:
        self.handover = thread.handover
        return _close(self.run, self.change, thread, **columns)


def _close(run: Run, change: Change, row: Thread, **thread_fields: Any) -> bool:
    ending, now = change.ending, timezone.now()
    fields = {
        **change.spent,
        "status": ending.status,
        "error_code": ending.cause,
        "error": ending.error,
        "finished_at": now,
        "live": None,
        "retried": change.next_attempt is not None,
        "input": "",
        "prompt": "",
        "checkpoint": ending.last_checkpoint,
    }
    if not statements.update(Run, {"id": run.pk, **holding(run.holder)}, **fields):
        return False
    if change.record:
        thread_fields["message_count"] = len(change.record.messages)
        thread_fields["title"] = _title(row, change, change.record.messages)
    if change.added and run.kind != Run.Kind.MESSAGE and ending.status != Run.Status.STOPPED:
        thread_fields["unread"] = True
    statements.update(Thread, {"id": row.pk}, updated_at=now, **thread_fields)
    _archive(change)
    if attempt := change.next_attempt:
        stopped = Run.objects.filter(pk=run.pk, stop_requested=True)
        attempt.pk, attempt.stop_requested = None, bool(row.handover) or stopped.exists()
        attempt.save(force_insert=True)
    for approval in ending.asked:
        approval.pk, approval.thread_id, approval.run_id = None, row.pk, run.pk
    if ending.asked:
        Approval.objects.bulk_create(ending.asked)
    if ending.delegated:
        Spend.objects.bulk_create(delegation.refiled(run, change.spent, ending.delegated))

    def show_on_instance() -> None:
        for name, value in fields.items():
            setattr(run, name, value)

    kit_connection().on_commit(show_on_instance)  # Until then, a retry needs the prompt.
    return True


def _title(row: Thread, change: Change, messages: Sequence[ModelMessage]) -> str:
    """Keep a title, unless it quotes a question that has just been edited away."""
    turn = change.archived
    is_replaced = turn and turn.reason == ArchivedTurn.Reason.REPLACED
    replaced = ParsedHistory.parse(turn.messages).messages if turn and is_replaced else ()
    is_outdated = not row.title or (not row.title_by and row.title == transcript.title_of(replaced))
    return transcript.title_of(messages) if is_outdated else row.title


def _archive(change: Change) -> None:
    if turn := change.archived:
        ArchivedTurn.objects.get_or_create(
            thread_id=turn.thread_id,
            reason=turn.reason,
            position=turn.position,
            messages=turn.messages,
        )


def _closed_while_ours(run: Run, ending: Ending) -> bool:
    """Whether the run ended with its thread, or in a commit whose reply never came."""
    ours = Run.objects.filter(pk=run.pk, holder=run.holder, live=None)
    spent = ending.spent([], stamped(run, ending))
    ours.filter(thread=None).update(**spent)  # Deleting a thread must not make its run free.
    if not ours.exists():
        return False
    outcome = ["status", "error_code", "error", "finished_at", "live", "retried"]
    words = ["input", "prompt", "checkpoint"]
    run.refresh_from_db(from_queryset=ours, fields=[*outcome, *words, *spent])
    return True
