"""Getting every run to everyone in this process who watches its thread.

A run in this process shares its log with its watchers directly. One elsewhere gets a copy here,
fed by the channel layer when that works and by the database in any case.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from django.db.models import (
    BigIntegerField,
    Case,
    Count,
    F,
    Max,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    When,
)
from pydantic_ai.messages import ModelMessage

from conversation_kit.access import policy
from conversation_kit.concurrency.tasks import Background, Outage, Ticker
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conversations.backends import get_backend
from conversation_kit.history import ParsedHistory
from conversation_kit.identity import Identity
from conversation_kit.models import Approval, Run, Thread
from conversation_kit.models.runs import waiting_attempts, waiting_prompts
from conversation_kit.requests import RunRequest

from . import events
from .checkpoints import Checkpoint
from .log import RunLog
from .relay import Notice, Relay
from .watcher import Handover, Waiting, Watcher

POLL_SECONDS = 1.0
#: The poll for a run that has been asked to stop, since someone is waiting for that.
STOPPING_POLL_SECONDS = 0.25
#: One thread whose store hangs must not end the polling of all the others.
POLL_TIMEOUT_SECONDS = 30.0
THREADS_PER_QUERY = 500


class Overview(NamedTuple):
    """As much of a thread as tells whether its watchers are behind."""

    owner_id: Any
    guest: str
    created_at: datetime
    title: str
    title_by: str
    handover: str
    taken_by_name: str
    last_run: int | None
    last_waiting: int | None
    waiting_count: int | None


class Broadcaster:
    """Gives each watcher in this process the logs of its thread's runs, in order."""

    def __init__(
        self,
        background: Background,
        relay: Relay,
        recover: Callable[[str], Awaitable[bool]],
        waiting_on: Callable[[str], list[Waiting]],
    ) -> None:
        self.background, self.relay, self.recover = background, relay, recover
        self._waiting_on = waiting_on
        self.watchers: dict[str, set[Watcher]] = {}
        #: Keys of the runs that this process is claiming or running.
        self.local: set[uuid.UUID] = set()
        self._logs: WeakValueDictionary[uuid.UUID, RunLog] = WeakValueDictionary()
        # Unfinished logs of runs elsewhere, and the tasks that feed other processes' copies.
        self._copies: dict[uuid.UUID, RunLog] = {}
        self._feeds: dict[tuple[uuid.UUID, str], asyncio.Task[None]] = {}
        self._outage = Outage("Cannot read the threads being watched")
        self._ticker = Ticker(background, POLL_SECONDS, self._poll, self._threads)
        self._stopping: set[RunLog] = set()
        self._stop_ticker = Ticker(
            background, STOPPING_POLL_SECONDS, self._poll_stopping, lambda: self._stopping
        )

    @property
    def has_more_to_tell(self) -> bool:
        """Whether a run is live here, or a watcher has yet to hear of one's end."""
        watchers = (watcher for group in self.watchers.values() for watcher in group)
        return bool(self.local) or any(log.ended for watcher in watchers for log in watcher.logs)

    @contextmanager
    def watch(self, thread_id: str, identity: Identity) -> Iterator[Watcher]:
        watcher = Watcher(thread_id, identity, partial(self._refresh, [thread_id]))
        watchers = self.watchers.setdefault(thread_id, set())
        watchers.add(watcher)
        self._ticker.start()
        try:
            yield watcher
        finally:
            watchers.discard(watcher)
            if not watchers:
                del self.watchers[thread_id]

    def log_for(self, run: Run, thread_id: str, opening: Sequence[ModelMessage]) -> RunLog:
        """Return a live run's log. Watchers may have a later attempt's before it is taken up."""
        if (log := self._logs.get(run.key)) is None:
            log = self._logs[run.key] = RunLog(run, thread_id, opening)
        log.number = max(log.number, run.pk)
        return log

    def introduce(self, log: RunLog, request: RunRequest) -> None:
        """Give watchers a run that has just started in this process."""
        self._copies.pop(log.key, None)
        behind = bool(request.work)
        for watcher in self.watchers.get(log.thread_id, ()):
            if watcher.identity.owner_key != request.identity.owner_key:
                watcher.dismiss()
            elif watcher.seen is not None and watcher.seen >= request.stored.last_run:
                behind |= any(not earlier.ended for earlier in watcher.logs)
                watcher.offer(log)
            else:
                behind = True
        if behind:
            self.look_at(log.thread_id)
        self.relay.mention(log.thread_id)

    def let_go(self, log: RunLog) -> None:
        """The run has left this process. If it has not ended, the database will say how it did."""
        self.local.discard(log.key)
        self.relay.mention(log.thread_id)
        if not self.local:  # No other run could share the notice, and the process may be ending.
            self.relay.send_mentions()
        if not log.ended:
            self._copies[log.key] = log
            self._ticker.start()
            self.look_at(log.thread_id)

    def look_at(self, thread_id: str) -> None:
        """Check one thread now, without waiting for the next poll."""
        if thread_id in self.watchers or self._copies_of(thread_id):
            self.background.spawn(self._poll([thread_id]))

    def hear(self, notice: Notice) -> None:
        if notice["kind"] == "runs":
            for thread_id in notice["threads"]:
                self.look_at(thread_id)
            return
        key = uuid.UUID(notice["run"])
        if notice["kind"] == "follow" and key in self.local and (log := self._logs.get(key)):
            self._feed(log, notice["from"], notice["position"])
        elif notice["kind"] == "events" and (log := self._copies.get(key)) and not log.ended:
            log.diverged = notice["diverged"]
            if not log.merge(notice["start"], events.load(notice["events"])):
                self._follow(log)

    def _follow(self, log: RunLog) -> None:
        self.relay.send({"kind": "follow", "run": log.key, "position": log.position})

    def _feed(self, log: RunLog, channel: str, position: int) -> None:
        async def feed(start: int) -> None:
            async for batch in log.follow(start):
                notice = {"run": log.key, "start": start, "events": events.dump(batch)}
                self.relay.send({"kind": "events", "diverged": log.diverged, **notice}, channel)
                start = log.position
            del self._feeds[log.key, channel]

        if earlier := self._feeds.get((log.key, channel)):
            earlier.cancel()
        if channel:
            self._feeds[log.key, channel] = self.background.spawn(feed(position))

    def _threads(self) -> set[str]:
        return self.watchers.keys() | {log.thread_id for log in self._copies.values()}

    def _copies_of(self, thread_id: str) -> list[RunLog]:
        return [c for c in self._copies.values() if c.thread_id == thread_id and not c.ended]

    async def _poll_stopping(self) -> None:
        self._stopping = {log for log in self._stopping if not log.ended}
        if self._stopping:
            await self._poll({log.thread_id for log in self._stopping})

    async def _poll(self, thread_ids: Collection[str] | None = None) -> None:
        self._copies = {key: log for key, log in self._copies.items() if not log.ended}
        try:
            async with asyncio.timeout(POLL_TIMEOUT_SECONDS):
                await self._refresh(thread_ids or self._threads())
        except Exception:
            self._outage.report()
        else:
            self._outage.clear()

    async def _refresh(self, thread_ids: Collection[str]) -> None:
        # Noted before the query: what turns up during it says nothing about its answer.
        existed = {w: w.born or w.seen for key in thread_ids for w in self.watchers.get(key, ())}
        copies = [log for log in self._copies.values() if log.thread_id in thread_ids]
        overviews = await in_database_thread(_read_overviews, list(thread_ids))

        behind = {log.thread_id for log in copies}
        for watcher in existed:
            if (row := overviews.get(watcher.thread_id)) is None:
                if existed[watcher]:
                    watcher.dismiss()
            elif watcher.born in {None, row.created_at} and policy.owns(watcher.identity, row):
                watcher.born = row.created_at
                if row.title_by == Thread.TitleBy.MODEL:
                    watcher.show_title(row.title)
                watcher.show_handover(Handover(row.handover, row.taken_by_name))
                if watcher.seen is not None and (row.last_run or 0) > watcher.seen:
                    behind.add(watcher.thread_id)
            else:
                watcher.dismiss()
        # Only watchers whose ownership was just checked may be told anything.
        checked = [w for w in existed if w.thread_id in overviews]
        requeued = {w.thread_id for w in checked if _queue_differs(w, overviews[w.thread_id])}
        catching_up = [
            catch_up(key, [watcher for watcher in checked if watcher.thread_id == key])
            for catch_up, keys in [(self._catch_up, behind), (self._show_queue, requeued)]
            for key in keys
        ]
        for outcome in await asyncio.gather(*catching_up, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _catch_up(self, thread_id: str, watchers: Sequence[Watcher]) -> None:
        copies = self._copies_of(thread_id)
        watchers = [watcher for watcher in watchers if watcher.seen is not None]
        seen = [watcher.seen or 0 for watcher in watchers] + [log.number - 1 for log in copies]
        if not seen:
            return
        await self.recover(thread_id)
        runs = await in_database_thread(_read_runs, thread_id, min(seen))
        for log in copies:
            if all(run.key != log.key for run in runs):
                for watcher in self.watchers.get(thread_id, ()):
                    watcher.dismiss()
                log.abandon("deleted")
        for run in runs:
            if (found := await self._log_of(run, thread_id)) is None:
                break
            for watcher in watchers:
                watcher.offer(found)

    async def _show_queue(self, thread_id: str, watchers: Sequence[Watcher]) -> None:
        waiting = await in_database_thread(self._waiting_on, thread_id)
        for watcher in watchers:
            watcher.show_waiting(waiting)

    async def _log_of(self, run: Run, thread_id: str) -> RunLog | None:
        if log := self._logs.get(run.key):
            log.number = max(log.number, run.pk)
        if run.key in self.local or (log and log.ended):
            return log  # None while its claim is returning; the runner will introduce it.
        if run.live:
            log = log or self.log_for(run, thread_id, ParsedHistory.parse(run.prompt).messages)
            self._copies[run.key] = log
            log.merge(1, Checkpoint.of(run).events)
            self._follow(log)
            if run.stop_requested:
                self._stopping.add(log)
                self._stop_ticker.start()
            return log
        messages = (await get_backend().aread(thread_id)).messages
        pending = await in_database_thread(_open_at_end_of, run)
        log = self._logs.setdefault(run.key, RunLog(run, thread_id, messages))
        last = Checkpoint.of(run)
        log.merge(1, last.events)
        log.finish(run, messages, pending, last.output)
        return log


def _queue_differs(watcher: Watcher, row: Overview) -> bool:
    numbers = [prompt.number for prompt in watcher.waiting]
    return (max(numbers, default=None), len(numbers)) != (row.last_waiting, row.waiting_count or 0)


@cache
def _overviews() -> QuerySet[Any]:
    newest = Run.objects.filter(thread=OuterRef("pk")).order_by("-pk")
    number = Case(
        When(retried=True, then=F("pk") + 1), default=F("pk"), output_field=BigIntegerField()
    )
    waiting = waiting_prompts().filter(thread=OuterRef("pk")).values("thread")
    threads = Thread.objects.annotate(
        last_run=Subquery(newest.values(number=number)[:1]),
        last_waiting=Subquery(waiting.annotate(value=Max("pk")).values("value")),
        waiting_count=Subquery(waiting.annotate(value=Count("pk")).values("value")),
    )
    return threads.values_list("pk", *Overview._fields)


def _read_overviews(thread_ids: Sequence[str]) -> dict[str, Overview]:
    rows = _overviews()
    return {
        key: Overview(*fields)
        for start in range(0, len(thread_ids), THREADS_PER_QUERY)
        for key, *fields in rows.filter(pk__in=thread_ids[start : start + THREADS_PER_QUERY])
    }


def _read_runs(thread_id: str, after: int) -> list[Run]:
    """Return the runs after a number, and the attempt that waits to follow them, if one does."""
    waiting = waiting_attempts().filter(thread=thread_id).first()  # First: it may become a run.
    runs = list(Run.objects.filter(thread=thread_id, pk__gt=after).order_by("pk"))
    if waiting and waiting.previous_id and all(run.key != waiting.run_key() for run in runs):
        runs.append(attempt := waiting.as_attempt())
        attempt.pk = waiting.previous_id + 1  # The least that it can be, and no run comes between.
    return runs


def _open_at_end_of(run: Run) -> list[Approval]:
    asked = Approval.objects.filter(
        Q(decided_at=None) | Q(decided_at__gt=run.finished_at),
        thread=run.thread_id,
        run__lte=run.pk,
    )
    is_paused = run.status == Run.Status.PAUSED
    calls = [call for call in asked.order_by("pk") if is_paused or call.set_aside]
    for call in calls:
        call.decision = Approval.Decision.OPEN
    return calls
