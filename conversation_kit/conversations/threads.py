"""A thread as the database and the store have it at one moment."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pydantic_ai.messages import ModelMessage

from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.db.encryption import Sealed
from conversation_kit.exceptions import ThreadNotFound
from conversation_kit.history import ParsedHistory
from conversation_kit.models import THREAD_ID_PATTERN, Approval, Run, Thread

from .backends import get_backend


@dataclass(frozen=True, kw_only=True, slots=True)
class StoredThread:
    """A thread's row and conversation, and where its runs stand."""

    #: ``None`` until the first accepted prompt.
    row: Thread | None = None
    history: ParsedHistory = field(default_factory=ParsedHistory)
    #: The newest run's primary key, or 0. Keys grow in the order that a thread's runs began.
    last_run: int = 0
    live: bool = False
    #: The calls that no run has taken up, decided or not.
    pending: Sequence[Approval] = ()

    @property
    def messages(self) -> Sequence[ModelMessage]:
        return self.history.messages

    @property
    def paused_on(self) -> list[Approval]:
        """The pending calls that the conversation ends in. The others have been set aside."""
        return [call for call in self.pending if not call.set_aside]

    @property
    def handover(self) -> str:
        return self.row.handover if self.row else ""

    def without_text(self) -> "StoredThread":
        """Keep the messages, which later versions of the thread share, and not the text."""
        row = self.row and self.row.without_conversation()
        return replace(self, row=row, history=replace(self.history, text=None))


async def read_thread(thread_id: str) -> StoredThread:
    """Read a thread, whoever owns it. The text is never older than ``last_run`` says."""
    if not re.fullmatch(THREAD_ID_PATTERN, thread_id):
        raise ThreadNotFound(thread_id)
    row, history = await get_backend().read_with_row(thread_id)
    pending: list[Approval] = []
    if row.has_pending_calls and not isinstance(history.text, Sealed):
        calls = Approval.objects.filter(thread=thread_id, pending=True).order_by("pk")
        pending = await in_database_thread(lambda: list(calls))
    return StoredThread(
        row=row.thread,
        history=history,
        last_run=row.last_run,
        live=row.last_status == Run.Status.RUNNING,
        pending=pending,
    )
