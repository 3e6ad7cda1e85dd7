"""Everything that one event loop holds for its live runs and their watchers."""

import asyncio
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from channels.db import aclose_old_connections
from django.utils.translation import gettext

from conversation_kit.agent.claims import Claim
from conversation_kit.broadcast.broadcaster import Broadcaster
from conversation_kit.broadcast.relay import Notice, Relay
from conversation_kit.broadcast.watcher import Watcher
from conversation_kit.concurrency.forking import leave_to_parent, reset_in_child
from conversation_kit.concurrency.sharing import working_for
from conversation_kit.concurrency.tasks import Background
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity
from conversation_kit.models import Run

from . import titles
from .announcing import announce_message
from .execute import Runner
from .leases import Heartbeat
from .queue import waiting_on
from .recovery import Contact, recover

#: After the grace period, how long the runs that are left get to be stored.
LAST_WRITE_SECONDS = 5.0


class Hub(Background):
    """One event loop's runs, sockets and tasks. Its id is the holder of their leases."""

    def __init__(self) -> None:
        super().__init__()
        self.id = uuid.uuid4()
        self.runners: set[Runner] = set()
        #: Open sockets and rejoined streams, by payer.
        self.sockets: Counter[str] = Counter()
        self.draining: asyncio.Task[None] | None = None
        #: In a server, is told of each thread that may have a retry or a prompt to start.
        self.dispatch: Callable[[str], None] | None = None
        self.contact = Contact()
        self.relay = Relay(self, self._hear)
        self.heartbeat = Heartbeat(self.id, self)
        self.broadcaster = Broadcaster(self, self.relay, self.recover, waiting_on)

    def start(self) -> None:
        self.relay.start()

    def run(self, claim: Claim) -> Runner:
        """Set a committed run going, in a task that outlives whoever asked."""
        log = self.broadcaster.log_for(claim.run, claim.request.thread_id, claim.opening)
        self.runners.add(runner := Runner(claim, log, self.heartbeat, self))
        self.broadcaster.introduce(log, runner.request)
        with working_for(claim.run.payer, log.thread_id):
            runner.task = self.spawn(self._execute(runner), localized=True)
        return runner

    def runner_on(self, thread_id: str) -> Runner | None:
        runners = tuple(self.runners)  # Another thread may be asking.
        return next((runner for runner in runners if runner.log.thread_id == thread_id), None)

    @contextmanager
    def claiming(self, key: uuid.UUID) -> Iterator[None]:
        """Count a run as this process's from before its row says so, and after if it starts."""
        self.broadcaster.local.add(key)
        try:
            yield
        finally:
            if all(runner.run.key != key for runner in self.runners):
                self.broadcaster.local.discard(key)

    @contextmanager
    def watch(self, thread_id: str, identity: Identity) -> Iterator[Watcher]:
        """Raises ``Refused`` if they have too many open already."""
        payer = identity.payer
        if conf.rate_limited and self.sockets[payer] >= conf.MAX_SOCKETS:
            raise Refused("rate_limited", gettext("Too many requests. Slow down."))
        self.sockets[payer] += 1
        try:
            with self.broadcaster.watch(thread_id, identity) as watcher:
                yield watcher
        finally:
            self.sockets[payer] -= 1
            if not self.sockets[payer]:
                del self.sockets[payer]

    async def recover(self, thread_id: str) -> bool:
        """Settle the thread's live run if its process is dead, and say whether it was."""
        if not self.contact.is_steady:
            return False
        if was_dead := await recover(thread_id, self.id, sparing=self.broadcaster.local):
            self.changed(thread_id)
        return was_dead

    def changed(self, thread_id: str) -> None:
        """Have every process look at a thread's rows now, and not within a second."""
        self._look_at(thread_id)
        self.relay.send({"kind": "changed", "thread": thread_id})

    def drain(self) -> asyncio.Task[None]:
        """Refuse new runs, give live ones a grace period, then settle them."""
        self.draining = self.draining or self.spawn(self._drain())
        return self.draining

    async def _execute(self, runner: Runner) -> None:
        changed = partial(self.changed, runner.log.thread_id)
        try:
            await runner.execute()
        finally:
            self.runners.discard(runner)
            self.broadcaster.let_go(runner.log)
        if runner.stored:
            titles.begin(self, runner.run, runner.request, runner.stored.messages, changed)
            # Only now that the thread is free, since a receiver may post to it.
            await announce_message(runner.run, runner.claim.opening)
        if runner.run.retried:
            changed()
        if runner.call.hooks.tools:  # A tool's async ORM calls leave their connection open.
            await aclose_old_connections()

    async def _drain(self) -> None:
        grace_ends = self.loop.time() + conf.SHUTDOWN_SECONDS
        # Polled, so that claims still on their way to the database count too.
        while (
            self.broadcaster.has_more_to_tell and self.loop.time() < grace_ends + LAST_WRITE_SECONDS
        ):
            if self.loop.time() >= grace_ends:
                for runner in self.runners:
                    runner.halt(Run.Status.INTERRUPTED)
            await asyncio.sleep(0.05)

    def _hear(self, notice: Notice) -> None:
        if notice["kind"] == "changed":
            self._look_at(notice["thread"])
        else:
            self.broadcaster.hear(notice)

    def _look_at(self, thread_id: str) -> None:
        if self.runner_on(thread_id):
            self.spawn(self.heartbeat.beat())
        if self.dispatch:
            self.dispatch(thread_id)
        self.broadcaster.look_at(thread_id)


# A server has one loop. Scripts and workers make one for each sync call.
_hubs: dict[asyncio.AbstractEventLoop, Hub] = {}


def get_hub() -> Hub:
    loop = asyncio.get_running_loop()
    if loop not in _hubs:
        for other in list(_hubs):
            if other.is_closed():
                _hubs.pop(other, None)
        _hubs[loop] = Hub()
        _hubs[loop].start()
    return _hubs[loop]


def loop_answering(thread_id: str) -> asyncio.AbstractEventLoop | None:
    return next((loop for loop, hub in list(_hubs.items()) if hub.runner_on(thread_id)), None)


def nudge(thread_id: str) -> None:
    """``Hub.changed``, from any thread."""
    for loop, hub in list(_hubs.items()):
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(hub.changed, thread_id)


@reset_in_child
def _forget_hubs() -> None:
    leave_to_parent(_hubs.copy())
    _hubs.clear()
