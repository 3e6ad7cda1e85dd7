"""Everything that one event loop holds for its live runs and their watchers."""

import asyncio
import sys
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from django.utils.translation import gettext

from conversation_kit.access import policy
from conversation_kit.concurrency.tasks import Background
from conversation_kit.conf import conf
from conversation_kit.db.transactions import kit_connection
from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity
from conversation_kit.models import Run

from .audience import Audience
from .journal import Heartbeat
from .relay import Notice, Relay
from .watcher import Watcher

if TYPE_CHECKING:
    from .runner import Runner

#: After the grace period, how long the runs that are left get to be stored.
LAST_WRITE_SECONDS = 5.0


class Hub(Background):
    def __init__(self) -> None:
        super().__init__()
        self.id = uuid.uuid4()
        self.runners: set[Runner] = set()
        #: Open sockets and rejoined streams, by payer.
        self.sockets: Counter[str] = Counter()
        self.draining: asyncio.Task[None] | None = None
        self.relay = Relay(self, self._hear)
        self.heartbeat = Heartbeat(self.id, self)
        self.audience = Audience(self.id, self, self.relay)
        self._drain_before_daphne_stops()

    @contextmanager
    def watch(self, thread_id: str, identity: Identity) -> Iterator[Watcher]:
        """Raises ``Refused`` if they have too many open already."""
        payer = identity.payer
        if conf.rate_limited and self.sockets[payer] >= conf.MAX_SOCKETS:
            raise Refused("rate_limited", gettext("Too many requests. Slow down."))
        self.sockets[payer] += 1
        try:
            with self.audience.watch(thread_id, identity) as watcher:
                yield watcher
        finally:
            self.sockets[payer] -= 1
            if not self.sockets[payer]:
                del self.sockets[payer]

    def changed(self, thread_id: str) -> None:
        self._look_at(thread_id)
        self.relay.send({"kind": "changed", "thread": thread_id})

    def drain(self) -> asyncio.Task[None]:
        """Refuse new runs, give live ones a grace period, then settle them."""
        self.draining = self.draining or self.spawn(self._drain())
        return self.draining

    async def _drain(self) -> None:
        grace_ends = self.loop.time() + conf.SHUTDOWN_SECONDS
        # Polled, so that claims still on their way to the database count too.
        while self.audience.local and self.loop.time() < grace_ends + LAST_WRITE_SECONDS:
            if self.loop.time() >= grace_ends:
                for runner in self.runners:
                    runner.halt(Run.Status.INTERRUPTED)
            await asyncio.sleep(0.05)

    def _drain_before_daphne_stops(self) -> None:
        # Daphne has no ASGI lifespan, and drops tasks on SIGTERM without running ``finally``.
        reactor = sys.modules.get("twisted.internet.reactor")
        if reactor is None or not reactor.running:
            return
        from twisted.internet.defer import Deferred
        from twisted.python.threadable import isInIOThread

        if isInIOThread():  # type: ignore[no-untyped-call]
            reactor.addSystemEventTrigger(
                "before", "shutdown", lambda: Deferred.fromFuture(self.drain())
            )

    def _hear(self, notice: Notice) -> None:
        if notice["kind"] == "changed":
            self._look_at(notice["thread"])
        else:
            self.audience.hear(notice)

    def _look_at(self, thread_id: str) -> None:
        if any(runner.log.thread_id == thread_id for runner in self.runners):
            self.spawn(self.heartbeat.beat())
        self.audience.look_at(thread_id)


# A server has one loop. Scripts and workers make one for each sync call.
_hubs: dict[asyncio.AbstractEventLoop, Hub] = {}


def get_hub() -> Hub:
    loop = asyncio.get_running_loop()
    if loop not in _hubs:
        for other in list(_hubs):
            if other.is_closed():
                _hubs.pop(other, None)
        _hubs[loop] = Hub()
    return _hubs[loop]


def nudge(thread_id: str) -> None:
    """Say, from any thread, that a thread's rows changed. It would be noticed within a second."""
    for loop, hub in list(_hubs.items()):
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(hub.changed, thread_id)


def request_stop(
    thread_id: str, *, run_id: str | None = None, identity: Identity | None = None
) -> bool:
    """Flag a thread's live run for whichever process has it. Returns whether there was one."""
    runs = Run.objects.filter(thread=thread_id, live=True)
    if run_id is not None:
        runs = runs.filter(client_id=run_id)
    if identity is not None:
        runs = runs.filter(thread__in=policy.own_threads(identity).filter(pk=thread_id))
    if not runs.update(stop_requested=True):
        return False
    kit_connection().on_commit(lambda: nudge(thread_id))
    return True
