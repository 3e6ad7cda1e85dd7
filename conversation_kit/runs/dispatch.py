"""What a server does with nobody asking: settle dead runs, and start retries, posts and prompts.

Every server process does this for every thread. Conditional writes pick one winner.
"""

import asyncio
import uuid
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from conversation_kit import history, signals
from conversation_kit.access import policy
from conversation_kit.concurrency import blocking
from conversation_kit.concurrency.tasks import Outage, Ticker
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.history import ParsedHistory
from conversation_kit.models import Run, WaitingPrompt, scheduled
from conversation_kit.requests import RunRequest

from . import accept, approvals, inputs, posts, queue, recovery
from .checkpoints import Checkpoint
from .claim import Claim
from .execute import Runner
from .hub import Hub, get_hub
from .settle import announce
from .warming import warm_up

SWEEP_SECONDS = 1.0
#: The most threads that one sweep takes on, so that a backlog does not swamp a process.
THREADS_PER_SWEEP = 50
SWEEPS_PER_CLEARING = 30
#: How long a prompt is left alone after its middleware or the database failed.
POSTPONEMENT = timedelta(seconds=5)


def serve() -> None:
    """Say that the running loop is a server's. Calling it again changes nothing."""
    if (hub := get_hub()).dispatch is None:
        blocking.use_this_loop()
        warm_up()
        Dispatcher(hub).start()


class Dispatcher:
    """Finds the threads that something is due on, with one query a second, and moves them on."""

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        #: The threads being moved on, and whether each has changed again meanwhile.
        self._advancing: dict[str, bool] = {}
        self._sweeps = 0
        self._ticker = Ticker(hub, SWEEP_SECONDS, self._sweep, lambda: not hub.draining)
        self._outage = Outage("Cannot look for dead runs and waiting prompts")

    def start(self) -> None:
        self.hub.dispatch = self.look_at
        self.hub.contact.made()
        self._ticker.start()

    def look_at(self, thread_id: str) -> None:
        if thread_id not in self._advancing:
            self.hub.spawn(self._advance_until_settled(thread_id))
        self._advancing[thread_id] = True

    async def _sweep(self) -> None:
        self._sweeps += 1
        try:
            due = await in_database_thread(_due_threads)
            self.hub.contact.made()
            for thread_id in due:
                self.look_at(thread_id)
            if self._sweeps % SWEEPS_PER_CLEARING == 0:
                await in_database_thread(_clear_recent_checkpoints)
        except Exception:
            self._outage.report()
        else:
            self._outage.clear()

    async def _advance_until_settled(self, thread_id: str) -> None:
        try:
            while self._advancing[thread_id] and not self.hub.draining:
                self._advancing[thread_id] = False
                if runner := self.hub.runner_on(thread_id) or await self._advance(thread_id):
                    await asyncio.wait([runner.task])  # A prompt may be waiting behind it.
                    self._advancing[thread_id] = True
        except ThreadNotFound:
            pass
        except Exception:
            self._outage.report()
        finally:
            del self._advancing[thread_id]

    async def _advance(self, thread_id: str) -> Runner | None:
        await self.hub.recover(thread_id)
        if runner := await posts.start_next(self.hub, thread_id):
            return runner
        match await in_database_thread(_next_on, thread_id):
            case Run() as attempt:
                return await self._take_up(attempt, thread_id)
            case WaitingPrompt() as prompt:
                return await self._start(prompt)
        return None

    async def _take_up(self, attempt: Run, thread_id: str) -> Runner | None:
        # Read first: whatever fails from here on must not cost the run one of its attempts.
        if (request := await _request_in(attempt.input, thread_id)) is None:
            return None
        opening, past = ParsedHistory.parse(attempt.prompt).messages, request.stored.messages
        calls = [] if opening else await in_database_thread(approvals.last_pause, thread_id)
        with self.hub.claiming(attempt.key):
            if self.hub.draining or not await in_database_thread(_hold, attempt, self.hub.id):
                return None
            claim = Claim(
                run=attempt,
                request=request,
                past=past[: history.find_prompt(past, attempt.replaces)]
                if attempt.replaces
                else past,
                opening=opening,
                calls=calls,
                earlier=Checkpoint.of(attempt).progress,
            )
            return Runner(self.hub, claim).start()

    async def _start(self, prompt: WaitingPrompt) -> Runner | None:
        if (request := await _request_in(prompt.input, prompt.thread_id)) is None:
            return None
        request = replace(request, waited=True)
        try:
            started = await (accept.commit if prompt.passed_middleware else accept.start)(request)
        except Refused as refusal:
            await self._turn_down(prompt, request, refusal)
            return None
        assert isinstance(started, Runner)
        return started

    async def _turn_down(
        self, prompt: WaitingPrompt, request: RunRequest, refusal: Refused
    ) -> None:
        row = WaitingPrompt.objects.filter(pk=prompt.pk)
        if refusal.code in {"busy", "unavailable"}:
            is_failing = refusal.code == "unavailable" and not self.hub.draining
            until = Now() + POSTPONEMENT if is_failing else None
            await in_database_thread(row.update, taken_until=until)
            return
        if refusal.code == "duplicate":
            await in_database_thread(row.delete)
        elif run := await in_database_thread(queue.store_refusal, prompt, request, refusal):
            await accept.announce_refusal(request, refusal)
            await announce(signals.run_finished, run=run, thread_id=run.thread_id)
        self.hub.changed(prompt.thread_id)


async def _request_in(text: str, thread_id: str) -> RunRequest | None:
    """Rebuild a stored request, for whoever owns the thread now, and activate its locale."""
    stored = inputs.load(text)
    owner = await in_database_thread(policy.owner_of, thread_id)
    if stored is None or owner is None:
        return None
    stored.activate_locale()
    request = stored.as_request(thread_id, owner)
    return replace(request, stored=await accept.read(request))


def _due_attempts() -> QuerySet[Run]:
    return Run.objects.filter(scheduled(), Q(heartbeat_at__lte=Now()) | Q(stop_requested=True))


def _due_threads() -> list[str]:
    return list(_due_query(conf.LEASE_SECONDS).all())


@cache
def _due_query(lease_seconds: float) -> QuerySet[Any, str]:
    """Built once for a length of lease. Every time in it is the database's."""
    runs = (recovery.dead_runs() | _due_attempts()).values_list("thread", flat=True)
    waiting = [rows.values_list("thread", flat=True) for rows in (queue.ready(), posts.ready())]
    return runs.union(*waiting, all=True)[:THREADS_PER_SWEEP]


def _next_on(thread_id: str) -> Run | WaitingPrompt | None:
    if attempt := _due_attempts().filter(thread=thread_id).first():
        return attempt
    if (prompt := queue.ready().filter(thread=thread_id).first()) is None:
        return None
    # So that the middleware, which may have effects, runs in one process only.
    until = Now() + timedelta(seconds=conf.LEASE_SECONDS)
    untaken = WaitingPrompt.objects.filter(queue.untaken(), pk=prompt.pk)
    return prompt if untaken.update(taken_until=until) else None


def _hold(attempt: Run, holder: uuid.UUID) -> bool:
    attempt.holder, attempt.started_at = holder, timezone.now()
    unheld = Run.objects.filter(scheduled(), pk=attempt.pk)
    return bool(unheld.update(holder=holder, started_at=attempt.started_at, heartbeat_at=Now()))


def _clear_recent_checkpoints() -> None:
    since = timezone.now() - timedelta(seconds=conf.MAX_RUN_SECONDS, minutes=5)
    recovery.clear_last_checkpoints(Run.objects.filter(started_at__gt=since))
