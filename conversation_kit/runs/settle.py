"""The one way out for every ending: append the run's messages and close its journal."""

import asyncio
import logging
import uuid
from collections.abc import Collection, Sequence
from typing import Any

from django.db.models.functions import Now
from django.dispatch import Signal
from django.utils import timezone
from pydantic_ai.messages import ModelMessage

from conversation_kit import records, signals, transcript
from conversation_kit.conf import conf
from conversation_kit.history import Record
from conversation_kit.models import Approval, ArchivedTurn, Run, Thread, lease_lapsed
from conversation_kit.stores import get_store, uses_own_column
from conversation_kit.transactions import kit_connection, write_transaction
from conversation_kit.workers import in_database, in_host

from .ending import Change, Ending, change_for, stamped
from .journal import Checkpoint, held_by

logger = logging.getLogger("conversation_kit")


async def settle(run: Run, ending: Ending) -> Sequence[ModelMessage] | None:
    """Store a run and return its messages, or ``None`` if it is no longer ours to store."""
    if uses_own_column():
        change = await in_database(_settle_in_one_transaction, run, ending)
    else:
        change = await _settle_in_steps(run, ending)
    ours = change is not None or await in_database(_closed_while_ours, run, ending)
    if ours:
        await announce(signals.run_finished, run)
    return change.added if change else None


async def recover(thread_id: str, holder: uuid.UUID, sparing: Collection[uuid.UUID] = ()) -> bool:
    """Settle the thread's live run if its process has gone silent. No tool runs again."""
    run = await in_database(_take_over, thread_id, holder, list(sparing))
    if run is None:
        return False
    logger.warning("Run %s on thread %s lost its process; settling it", run, thread_id)
    messages = Checkpoint.load(run.checkpoint).messages
    pending = Approval.objects.filter(thread=thread_id, pending=True)
    if await in_database(pending.exists):  # It only recorded one decision of several.
        ending = Ending(status=Run.Status.PAUSED)
    elif run.stop_requested:
        ending = Ending(status=Run.Status.STOPPED, messages=messages)
    else:
        ending = Ending(status=Run.Status.INTERRUPTED, code="interrupted", messages=messages)
    await settle(run, ending)
    return True


async def announce(signal: Signal, run: Run) -> None:
    if signal.has_listeners(Run):
        await in_host(signal.send_robust, Run, run=run, thread_id=run.thread_id)


def _take_over(thread_id: str, holder: uuid.UUID, sparing: list[uuid.UUID]) -> Run | None:
    live = Run.objects.filter(thread=thread_id, live=True)
    run = live.filter(lease_lapsed()).first()
    if run is None or run.key in sparing:
        return None
    if not live.filter(lease_lapsed(), pk=run.pk).update(holder=holder, heartbeat_at=Now()):
        return None
    return live.filter(pk=run.pk).first()


def _settle_in_one_transaction(run: Run, ending: Ending) -> Change | None:
    assert run.thread_id
    with write_transaction():
        row, record = records.read_row(run.thread_id, lock=True)
        if row is None:
            return None
        change = change_for(run, ending, record)
        text = {"conversation": change.record.text} if change.record else {}
        if not _close(run, change, row, **text):
            return None
        if change.record:
            records.remember(run.thread_id, change.record)
    return change


async def _settle_in_steps(run: Run, ending: Ending) -> Change | None:
    """A custom store shares no transaction with the journal, so each step can be repeated."""
    thread_id, store = run.thread_id, get_store()
    assert thread_id
    # A save cannot be made conditional, so none may begin later than its lease is certain to last.
    async with asyncio.timeout(conf.LEASE_SECONDS):
        change = await in_database(change_for, run, ending, await records.read(thread_id))
        if await in_database(_prepare_save, run, change):
            if change.record and change.record.text:
                await store.save(thread_id, change.record.text)
                records.cache.put(thread_id, change.record)
            if await in_database(_close_after_save, run, change):
                return change
        # A thread that has had a run has none only if it was deleted.
        runs = Run.objects.filter(thread=thread_id)
        if not await in_database(runs.exists):
            records.cache.forget(thread_id)
            await store.delete(thread_id)  # A save, now or in an earlier attempt, brought it back.
    return None


def _prepare_save(run: Run, change: Change) -> bool:
    """Put the whole answer in the journal, and what it replaces in the archive."""
    checkpoint = Checkpoint(change.ending.messages).dump()
    with write_transaction():
        if not Thread.objects.filter(pk=run.thread_id).select_for_update().values_list("pk"):
            return False
        held = held_by(run.holder).filter(pk=run.pk)
        if not held.update(heartbeat_at=Now(), checkpoint=checkpoint):
            return False
        _archive(change)
    return True


def _close_after_save(run: Run, change: Change) -> bool:
    assert run.thread_id
    with write_transaction():
        row, _ = records.read_row(run.thread_id, lock=True)
        return row is not None and _close(run, change, row)


def _close(run: Run, change: Change, row: Thread, **thread_fields: Any) -> bool:
    ending, now = change.ending, timezone.now()
    fields = {
        **change.spent,
        "status": ending.status,
        "error_code": ending.code,
        "error": ending.error,
        "finished_at": now,
        "live": None,
        "prompt": "",
        "checkpoint": "",
    }
    if not held_by(run.holder).filter(pk=run.pk).update(**fields):
        return False
    if change.record:
        thread_fields["message_count"] = len(change.record.messages)
        thread_fields["title"] = _title(row, change, change.record.messages)
    Thread.objects.filter(pk=row.pk).update(updated_at=now, **thread_fields)
    _archive(change)
    for approval in ending.asked:
        approval.pk, approval.thread_id, approval.run_id = None, row.pk, run.pk
    Approval.objects.bulk_create(ending.asked)

    def show_on_instance() -> None:
        for name, value in fields.items():
            setattr(run, name, value)

    kit_connection().on_commit(show_on_instance)  # Until then, a retry needs the prompt.
    return True


def _title(row: Thread, change: Change, messages: Sequence[ModelMessage]) -> str:
    """Keep a title, unless it quotes a question that has just been edited away."""
    replaced = Record.parse(change.archived.messages).messages if change.archived else ()
    is_outdated = not row.title or row.title == transcript.title_of(replaced)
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
    outcome = ["status", "error_code", "error", "finished_at", "live", "prompt", "checkpoint"]
    run.refresh_from_db(from_queryset=ours, fields=[*outcome, *spent])
    return True
