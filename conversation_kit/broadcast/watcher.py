"""One listener's view of a thread: a snapshot, then every run in order."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from pydantic_ai.messages import ModelMessage

from conversation_kit import history
from conversation_kit.access import policy
from conversation_kit.concurrency.workers import in_database_thread, in_rendering_thread
from conversation_kit.conversations.threads import StoredThread
from conversation_kit.exceptions import ThreadNotFound
from conversation_kit.history import paging, transcript
from conversation_kit.identity import Identity
from conversation_kit.models import Tombstone
from conversation_kit.rendering import cards

from .events import Event, OpenCall, open_calls, rendered
from .log import RunLog

#: Paging this many takes about a millisecond.
EVENT_LOOP_MESSAGES = 12


@dataclass(frozen=True, kw_only=True, slots=True)
class Waiting:
    """A waiting prompt, as people are shown it."""

    number: int
    run_id: str
    prompt: str
    file_count: int
    since: datetime


@dataclass(frozen=True, slots=True)
class Handover:
    """Who has the thread now. ``state`` is that of ``Thread.handover``."""

    state: str = ""
    name: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class Snapshot:
    """The thread as it stood before the runs that follow it."""

    thread_id: str
    title: str
    #: Its agent's alias and its subject's key. Both are empty for a thread that has not begun.
    agent: str
    subject: str
    page: paging.Page
    open_calls: Sequence[OpenCall]
    waiting: Sequence[Waiting]
    handover: Handover
    #: Whether a run follows at once.
    live: bool

    @property
    def paused_on(self) -> list[OpenCall]:
        """For clients that can answer only the calls that a conversation ends in."""
        return [call for call in self.open_calls if not call.is_set_aside]


@dataclass(frozen=True, slots=True)
class QueueChanged:
    """The prompts that wait now, in order."""

    waiting: Sequence[Waiting]


@dataclass(frozen=True, slots=True)
class TitleChanged:
    """A model has named the thread."""

    title: str


Update = Snapshot | Handover | QueueChanged | TitleChanged | list[Event]
Pager = Callable[[Sequence[ModelMessage]], paging.Page]


class Watcher:
    """One socket's or stream's place in a thread."""

    def __init__(
        self, thread_id: str, identity: Identity, catch_up: Callable[[], Awaitable[None]]
    ) -> None:
        self.thread_id, self.identity = thread_id, identity
        #: The newest run that is in the first snapshot or in ``logs``. ``None`` while joining.
        self.seen: int | None = None
        #: When the thread was created, once it is known to exist.
        self.born: datetime | None = None
        #: The runs that it has yet to hear to their end.
        self.logs: list[RunLog] = []
        self.waiting: Sequence[Waiting] = []
        self._waiting_told: Sequence[Waiting] = []
        self._title = self._title_told = ""
        self.handover = self._handover_told = Handover()
        self._catch_up = catch_up
        self._dismissed = False
        self._newest: uuid.UUID | None = None
        self._drawn_for: uuid.UUID | None = None  # The run that the last snapshot led up to.
        self._woken: asyncio.Future[None] | None = None

    def offer(self, log: RunLog) -> None:
        if self.seen is not None and log.number > self.seen and not self._dismissed:
            self.seen = log.number
            if log.key != self._newest:  # An attempt is offered while it waits, and as it starts.
                self._newest = log.key
                self.logs.append(log)
                self._wake()

    def show_waiting(self, waiting: Sequence[Waiting]) -> None:
        self.waiting = waiting
        self._wake()

    def show_title(self, title: str) -> None:
        if title != self._title:
            self._title = title
            self._wake()

    def show_handover(self, handover: Handover) -> None:
        if handover != self.handover:
            self.handover = handover
            self._wake()

    def dismiss(self) -> None:
        """The thread is gone, or is not theirs."""
        self._dismissed = True
        self._wake()

    async def updates(self) -> AsyncIterator[Update]:
        """Yield all that the watcher is told, until ``ThreadNotFound`` ends it."""
        yield await self.snapshot()
        position = 0
        while True:
            self._check()
            log = self.logs[0] if self.logs else None
            if self.handover != self._handover_told:
                self._handover_told = self.handover
                yield self.handover
            elif log and not position and log.replaces and log.key != self._drawn_for:
                yield await self.snapshot()
            elif log and position < log.position:
                events, position = log.since(position), log.position
                yield await rendered(events)
            elif log and log.ended:
                position = 0
                if self.logs.pop(0).diverged:
                    yield await self.snapshot()
            elif self.waiting != self._waiting_told:
                self._waiting_told = self.waiting
                yield QueueChanged(self.waiting)
            elif self._title != self._title_told:
                self._title_told = self._title
                yield TitleChanged(self._title)
            elif log:
                await log.changed()
            else:
                self._woken = asyncio.get_running_loop().create_future()
                await self._woken

    async def snapshot(self, pager: Pager | None = None) -> Snapshot:
        """Return the thread as it stands before ``logs``. By default, as much as fits a frame."""
        stored = await policy.open_thread(self.thread_id, self.identity)
        if stored.row is None and await in_database_thread(Tombstone.covers, self.thread_id):
            raise ThreadNotFound(self.thread_id)
        if self.seen is None:
            self.seen = stored.last_run - 1 if stored.live else stored.last_run
            self.born = stored.row.created_at if stored.row else None
        self._title = self._title_told = stored.row.title if stored.row else ""
        # The text may hold runs that settled as it was read. Now they are all in ``logs``.
        await self._catch_up()
        self._check()
        self._drawn_for = self.logs[0].key if self.logs else None
        self._waiting_told, self._handover_told = self.waiting, self.handover
        snapshot = await self._before_logs(stored, pager or paging.page)
        if not cards.cards_in(snapshot.page.entries):
            return snapshot
        page = replace(snapshot.page, entries=await cards.arendered(snapshot.page.entries))
        return replace(snapshot, page=page if pager else paging.fitted(page))

    async def _before_logs(self, stored: StoredThread, pager: Pager) -> Snapshot:
        messages, coming = stored.messages, {str(log.key) for log in self.logs}
        end = len(messages)
        while end and messages[end - 1].run_id in coming:
            end -= 1
        messages = messages[:end]
        if self.logs and (replaces := self.logs[0].replaces):
            messages = [*messages[: history.find_prompt(messages, replaces)], *self.logs[0].before]
        but_its_page = partial(
            Snapshot,
            thread_id=self.thread_id,
            title=(stored.row and stored.row.title) or transcript.title_of(stored.messages),
            agent=stored.row.agent if stored.row else "",
            subject=(stored.row and stored.row.subject_id) or "",
            open_calls=() if self.logs else open_calls(stored.pending),
            waiting=self.waiting,
            handover=self.handover,
            live=bool(self.logs),
        )
        if len(messages) < EVENT_LOOP_MESSAGES:
            return but_its_page(page=pager(messages))
        return but_its_page(page=await in_rendering_thread(partial(pager, messages)))

    def _check(self) -> None:
        if self._dismissed:
            raise ThreadNotFound(self.thread_id)

    def _wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)
        if self.logs:
            self.logs[0].wake_readers()
