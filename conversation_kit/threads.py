"""A thread as the database and the store have it at one moment."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pydantic_ai.messages import ModelMessage

from . import records
from .exceptions import ThreadNotFound
from .history import Record
from .identity import Identity
from .models import THREAD_ID_PATTERN, Approval, Run, Thread
from .stores import uses_own_column
from .workers import in_database


@dataclass(frozen=True, kw_only=True, slots=True)
class StoredThread:
    #: ``None`` until the first accepted prompt.
    row: Thread | None = None
    record: Record = field(default_factory=Record)
    #: The newest run's primary key, or 0. Keys grow in the order that a thread's runs began.
    last_run: int = 0
    live: bool = False
    #: The calls that the thread is paused on, decided or not.
    pending: Sequence[Approval] = ()

    @property
    def messages(self) -> Sequence[ModelMessage]:
        return self.record.messages


async def read_thread(thread_id: str, identity: Identity) -> StoredThread:
    """Read a thread for its owner. The text is never older than ``last_run`` says."""
    if not re.fullmatch(THREAD_ID_PATTERN, thread_id):
        raise ThreadNotFound(thread_id)
    stored = await in_database(_read_rows, thread_id)
    if stored.row and not identity.owns(stored.row.owner_id, stored.row.guest):
        raise ThreadNotFound(thread_id)
    if uses_own_column():
        return stored
    record = await records.read(thread_id)
    # Text that was put straight into the store has no owner, and is not there for the taking.
    if stored.row is None and record.text is not None and not identity.owns(None, ""):
        raise ThreadNotFound(thread_id)
    return replace(stored, record=record)


def newest_run(thread_id: str) -> tuple[int, str]:
    """Return the primary key and status of the thread's newest run."""
    runs = Run.objects.filter(thread=thread_id)
    return runs.order_by("-pk").values_list("pk", "status").first() or (0, "")


def _read_rows(thread_id: str) -> StoredThread:
    last_run, status = newest_run(thread_id)
    row, record = records.read_row(thread_id)
    pending = []
    if status and status != Run.Status.FINISHED:
        approvals = Approval.objects.order_by("pk")
        pending = list(approvals.filter(thread=thread_id, pending=True))
    return StoredThread(
        row=row,
        record=record,
        last_run=last_run,
        live=status == Run.Status.RUNNING,
        pending=pending,
    )
