"""What happens with nobody asking: dead runs are settled, and pending work is started.

Every server process does this for every thread. ``lifecycle.advance`` picks one winner.
"""

import asyncio
import random
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from conversation_kit import signals
from conversation_kit.access import policy
from conversation_kit.assistants import run_seconds
from conversation_kit.concurrency import blocking, servers
from conversation_kit.concurrency.tasks import Outage, Ticker
from conversation_kit.concurrency.workers import in_database_thread, in_heartbeat_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.models import PendingWork, Run
from conversation_kit.requests import RunRequest

from . import accept, deadlines, inputs, lifecycle
from .announcing import announce_refusal, announce_run
from .execute import POLL_SECONDS, Runner
from .hub import Hub, get_hub
from .warming import warm_up

SWEEP_SECONDS = 1.0
#: The most threads that one sweep takes on, so that a backlog does not swamp a process.
THREADS_PER_SWEEP = 50
THREADS_LOOKED_AT = 2000
SWEEPS_PER_CLEARING = 30
#: Refusals that time mends. Work that meets one is put off, by half as long as it has waited.
PASSING = {"unavailable", "rate_limited"}
LONGEST_POSTPONEMENT_SECONDS = 10.0
#: The longest wait for another process to store a post.
POST_SECONDS = 5.0


def serve() -> None:
    """Say that the running loop is a server's. Calling it again changes nothing."""
    if (hub := get_hub()).dispatch is None:
        blocking.use_this_loop()
        servers.before_shutdown(hub.drain)
        warm_up()
        Dispatcher(hub).start()


class Dispatcher:
    """Finds the threads that something is due on, with one query a second, and moves them on."""

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        #: The threads being moved on, and whether each has changed again meanwhile.
        self._moving: dict[str, bool] = {}
        self._sweeps = 0
        self._ticker = Ticker(hub, SWEEP_SECONDS, self._sweep, lambda: not hub.draining)
        self._outage = Outage("Cannot look for dead runs and waiting prompts")

    def start(self) -> None:
        self.hub.dispatch = self.look_at
        self.hub.contact.made()
        self._ticker.start()

    def look_at(self, thread_id: str) -> None:
        if thread_id not in self._moving:
            self.hub.spawn(self._move_on(thread_id))
        self._moving[thread_id] = True

    async def _sweep(self) -> None:
        self._sweeps += 1
        try:
            # Always on the same thread, so that an idle server keeps one connection.
            due = await in_heartbeat_thread(_due_threads)
            self.hub.contact.made()
            for thread_id in due:
                self.look_at(thread_id)
            if self._sweeps % SWEEPS_PER_CLEARING == 0:
                await in_heartbeat_thread(_clear_recent_checkpoints)
        except Exception:
            self._outage.report()
        else:
            self._outage.clear()

    async def _move_on(self, thread_id: str) -> None:
        try:
            while self._moving[thread_id] and not self.hub.draining:
                self._moving[thread_id] = False
                await work_off(thread_id)
        except Exception:
            self._outage.report()
        finally:
            del self._moving[thread_id]


async def work_off(thread_id: str) -> None:
    """Run what is due on a thread, in this process, until nothing is."""
    hub = get_hub()
    if not hub.runner_on(thread_id):
        await hub.recover(thread_id)
    while runner := hub.runner_on(thread_id) or await _start_next(hub, thread_id):
        await asyncio.wait([runner.task])


async def deliver_posts(thread_id: str) -> None:
    """Store a thread's posts now, or else after its live answer. This needs no server."""
    hub, post = get_hub(), PendingWork.Kind.POST
    while runner := hub.runner_on(thread_id) or await _start_next(hub, thread_id, kind=post):
        if runner.run.kind == Run.Kind.ANSWER:  # It may be one of its tools that is posting.
            runner.task.add_done_callback(lambda _: hub.spawn(deliver_posts(thread_id)))
            return
        await asyncio.wait([runner.task])
    # A server may have taken the post first, and the caller's next prompt would find it busy.
    elsewhere = Run.objects.filter(thread=thread_id, live=True, kind=Run.Kind.POST)
    deadline = hub.loop.time() + POST_SECONDS
    while hub.loop.time() < deadline and await in_database_thread(elsewhere.exists):  # noqa: ASYNC110
        await asyncio.sleep(POLL_SECONDS)
    hub.changed(thread_id)


async def _start_next(hub: Hub, thread_id: str, **only: int) -> Runner | None:
    with suppress(ThreadNotFound):
        while not hub.draining and (work := await in_database_thread(_take, thread_id, only)):
            if (request := await _request_for(work)) is None:
                break
            try:
                go_on = accept.start if work.needs_middleware else accept.commit
                started = await go_on(request)
            except Refused as refusal:
                if not await _turn_down(hub, work, request, refusal):
                    break
            else:
                assert isinstance(started, Runner)
                return started
    return None


def _take(thread_id: str, only: dict[str, int]) -> PendingWork | None:
    work = lifecycle.due().filter(thread=thread_id, **only).first()
    if work and work.needs_middleware:  # It may have effects, so only one process runs it.
        untaken = PendingWork.objects.filter(pk=work.pk, due_at__lte=Now())
        return work if lifecycle.postpone(untaken, conf.LEASE_SECONDS) else None
    return work


async def _request_for(work: PendingWork) -> RunRequest | None:
    """Rebuild a stored request, for whoever owns the thread now, and activate its locale."""
    if (owner := await in_database_thread(policy.owner_of, work.thread_id)) is None:
        return None
    if work.kind == PendingWork.Kind.POST:
        request = RunRequest(thread_id=work.thread_id, identity=owner, run_id=work.client_id)
    elif stored := inputs.load(work.input):
        stored.activate_locale()
        request = stored.as_request(work.thread_id, owner)
    else:
        return None
    request = replace(request, stored=await accept.read(request), work=work)
    is_deadline = work.kind == PendingWork.Kind.DEADLINE
    return deadlines.with_errors(request, work) if is_deadline else request


async def _turn_down(hub: Hub, work: PendingWork, request: RunRequest, refusal: Refused) -> bool:
    """Put off or end work that was refused, and say whether it has left the line."""
    row, pause = PendingWork.objects.filter(pk=work.pk), 0.0
    if refusal.code == "duplicate":
        await in_database_thread(row.delete)
    elif refusal.code == "busy" or refusal.code in PASSING:
        if refusal.code in PASSING and not hub.draining:
            waited = (timezone.now() - work.created_at).total_seconds()
            pause = min(max(waited / 2, SWEEP_SECONDS), LONGEST_POSTPONEMENT_SECONDS)
        await in_database_thread(lifecycle.postpone, row, pause)
        return False
    else:
        try:
            run = await in_database_thread(lifecycle.refuse, work, request, refusal)
        except Refused as not_its_turn:
            return await _turn_down(hub, work, request, not_its_turn)
        await announce_refusal(request, refusal)
        await announce_run(signals.run_finished, run)
    hub.changed(work.thread_id)
    return True


def _due_threads() -> list[str]:
    # By chance, so that threads which cannot be moved on, as for a missing key, starve no others.
    due = list(_due_query(conf.LEASE_SECONDS).all())
    return random.sample(due, min(len(due), THREADS_PER_SWEEP))


@cache
def _due_query(lease_seconds: float) -> QuerySet[Any, str]:
    """Built once for a length of lease. Every time in it is the database's."""
    dead, due = (
        r.values_list("thread", flat=True) for r in (lifecycle.dead_runs(), lifecycle.due())
    )
    return dead.union(due, all=True)[:THREADS_LOOKED_AT]


def _clear_recent_checkpoints() -> None:
    longest = max([conf.MAX_RUN_SECONDS, *map(run_seconds, conf.AGENTS)])
    since = timezone.now() - timedelta(seconds=longest, minutes=5)
    lifecycle.clear_last_checkpoints(Run.objects.filter(started_at__gt=since))
