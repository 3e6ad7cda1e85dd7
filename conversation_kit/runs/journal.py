"""Leases and checkpoints: what lets another process take over from a dead one."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import Error as DatabaseError
from django.db.models import Case, F, QuerySet, TextField, Value, When
from django.db.models.functions import Now
from pydantic_ai.messages import ModelMessage
from pydantic_core import from_json, to_json

from conversation_kit import history
from conversation_kit.concurrency.tasks import Background, Outage, Ticker
from conversation_kit.concurrency.workers import in_heartbeat_thread
from conversation_kit.db.transactions import write_transaction
from conversation_kit.models import Run
from conversation_kit.transports.ag_ui.encoder import Event

logger = logging.getLogger("conversation_kit")

BEAT_SECONDS = 1.0
RETRY_SECONDS = 0.2


@dataclass(frozen=True, slots=True)
class Checkpoint:
    #: The partial answer, for whoever settles the run after a crash.
    messages: Sequence[ModelMessage] = ()
    #: The run's log after ``RUN_STARTED``, for watchers that the channel layer fails.
    events: Sequence[Event] = ()

    def dump(self) -> str:
        events = to_json(self.events).decode()
        return f'{{"events":{events},"messages":{history.dump(self.messages)}}}'

    @classmethod
    def load(cls, text: str) -> "Checkpoint":
        try:
            data = from_json(text or "{}")
            return cls(history.load(data.get("messages", [])), data.get("events", []))
        except ValueError:  # Raising would leave the thread busy for ever.
            logger.error("Ignored a checkpoint that cannot be read")
            return cls()


@dataclass(eq=False, kw_only=True, slots=True)
class Lease:
    run: int
    revision: Callable[[], int]
    checkpoint: Callable[[], str]
    halt: Callable[[Run.Status], Any]
    saved_revision: int = 0
    lost: bool = False


def held_by(holder: uuid.UUID | None) -> QuerySet[Run]:
    """The runs that a process may still write to. Every write to a live run goes through it."""
    return Run.objects.filter(live=True, holder=holder)


class Heartbeat:
    """Renews all of a process's leases and saves their checkpoints, in one write a second."""

    def __init__(self, holder: uuid.UUID, background: Background) -> None:
        self.holder = holder
        self.leases: set[Lease] = set()
        self._ticker = Ticker(background, BEAT_SECONDS, self.beat, lambda: self.leases)
        self._turn = asyncio.Lock()  # An older checkpoint must never land after a newer one.
        self._outage = Outage("Cannot renew leases")

    def hold(self, lease: Lease) -> None:
        self.leases.add(lease)
        self._ticker.start()

    def release(self, lease: Lease) -> None:
        lease.lost = True
        self.leases.discard(lease)

    async def save(self, lease: Lease) -> None:
        """Return once the run as it is now is in the journal, or is no longer ours."""
        wanted = lease.revision()
        while lease.saved_revision < wanted and not lease.lost:
            async with self._turn:
                if lease.saved_revision < wanted:
                    await self._renew([lease])
            if lease.saved_revision < wanted and not lease.lost:
                await asyncio.sleep(RETRY_SECONDS)

    async def beat(self) -> None:
        async with self._turn:
            if self.leases:
                await self._renew(list(self.leases))

    async def _renew(self, leases: Sequence[Lease]) -> None:
        revisions = {lease: lease.revision() for lease in leases}
        changed = [lease for lease in leases if lease.saved_revision < revisions[lease]]
        checkpoints = {lease.run: lease.checkpoint() for lease in changed}
        try:
            renewed, stops = await in_heartbeat_thread(
                _renew, self.holder, [lease.run for lease in leases], checkpoints
            )
        except DatabaseError:
            self._outage.report()
            return
        self._outage.clear()
        for lease in leases:
            if lease.run in renewed:
                lease.saved_revision = revisions[lease]
            if lease.run not in stops:  # Taken over, or deleted with its thread.
                lease.lost = True
                lease.halt(Run.Status.INTERRUPTED)
            elif stops[lease.run]:
                lease.halt(Run.Status.STOPPED)


def _renew(
    holder: uuid.UUID, runs: Collection[int], checkpoints: Mapping[int, str]
) -> tuple[set[int], dict[int, bool]]:
    """Return the runs that were written to, and the stop flag of each that is still held."""
    held = held_by(holder).filter(pk__in=runs)
    flags = held.values_list("pk", "stop_requested")
    with write_transaction():
        # Skipping locked rows: one slow deletion must not cost every other run its lease.
        stops = dict(flags.select_for_update(skip_locked=True))
        renewed = set(stops)
        texts = [When(pk=run, then=Value(text)) for run, text in checkpoints.items()]
        Run.objects.filter(pk__in=renewed).update(
            heartbeat_at=Now(),
            checkpoint=Case(*texts, default=F("checkpoint"), output_field=TextField()),
        )
        if len(renewed) < len(runs):
            stops = dict(flags.all())
    return renewed, stops
