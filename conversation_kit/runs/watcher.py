"""One listener's view of a thread: a snapshot, then every run in order."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from conversation_kit import history
from conversation_kit.access import policy
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.exceptions import ThreadNotFound
from conversation_kit.history import transcript
from conversation_kit.identity import Identity
from conversation_kit.models import Approval, Tombstone
from conversation_kit.storage.threads import StoredThread
from conversation_kit.transports.ag_ui.encoder import Event

from .log import RunLog


@dataclass(frozen=True, kw_only=True, slots=True)
class Snapshot:
    """The thread as it stood before the runs that follow it."""

    thread_id: str
    title: str
    page: transcript.Page
    pending: Sequence[Approval]
    #: Whether a run follows at once.
    live: bool


class Watcher:
    def __init__(
        self, thread_id: str, identity: Identity, catch_up: Callable[[], Awaitable[None]]
    ) -> None:
        self.thread_id, self.identity = thread_id, identity
        #: The newest run that is in the first snapshot or the queue. ``None`` while joining.
        self.seen: int | None = None
        #: When the thread was created, once it is known to exist.
        self.born: datetime | None = None
        self.queue: list[RunLog] = []
        self._catch_up = catch_up
        self._dismissed = False
        self._drawn_for = 0  # The run that the last snapshot led up to.
        self._woken: asyncio.Future[None] | None = None

    def offer(self, log: RunLog) -> None:
        if self.seen is not None and log.number > self.seen and not self._dismissed:
            self.seen = log.number
            self.queue.append(log)
            self._wake()

    def dismiss(self) -> None:
        """The thread is gone, or is not theirs."""
        self._dismissed = True
        self._wake()

    async def updates(self) -> AsyncIterator[Snapshot | list[Event]]:
        """Yield snapshots and batches of events, until ``ThreadNotFound`` ends them."""
        yield await self._snapshot()
        while True:
            while not self.queue and not self._dismissed:
                self._woken = asyncio.get_running_loop().create_future()
                await self._woken
            self._check()
            if self.queue[0].replaces and self.queue[0].number != self._drawn_for:
                yield await self._snapshot()
            async for events in self.queue[0].follow():
                self._check()
                yield events
            if self.queue.pop(0).diverged:
                yield await self._snapshot()

    async def _snapshot(self) -> Snapshot:
        stored = await policy.open_thread(self.thread_id, self.identity)
        if stored.row is None and await in_database_thread(Tombstone.covers, self.thread_id):
            raise ThreadNotFound(self.thread_id)
        if self.seen is None:
            self.seen = stored.last_run - 1 if stored.live else stored.last_run
            self.born = stored.row.created_at if stored.row else None
        # The text may hold runs that settled as it was read. Now they are all in the queue.
        await self._catch_up()
        self._check()
        self._drawn_for = self.queue[0].number if self.queue else 0
        return self._before_queue(stored)

    def _before_queue(self, stored: StoredThread) -> Snapshot:
        messages, queued = stored.messages, {str(log.key) for log in self.queue}
        end = len(messages)
        while end and messages[end - 1].run_id in queued:
            end -= 1
        messages = messages[:end]
        if self.queue and (replaces := self.queue[0].replaces):
            messages = messages[: history.find_prompt(messages, replaces)]
        return Snapshot(
            thread_id=self.thread_id,
            title=(stored.row and stored.row.title) or transcript.title_of(stored.messages),
            page=transcript.page(messages),
            pending=() if self.queue else stored.pending,
            live=bool(self.queue),
        )

    def _check(self) -> None:
        if self._dismissed:
            raise ThreadNotFound(self.thread_id)

    def _wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)
