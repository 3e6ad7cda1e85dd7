"""Leases: how a process shows that it is alive, and so that its runs are still its own."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import Error as DatabaseError

from conversation_kit.billing.recording import Use
from conversation_kit.concurrency.tasks import Background, Outage, Ticker
from conversation_kit.concurrency.workers import in_heartbeat_thread
from conversation_kit.models import Run

from . import lifecycle

logger = logging.getLogger("conversation_kit")

BEAT_SECONDS = 1.0
RETRY_SECONDS = 0.2
#: How many characters of checkpoints share a write. The rest get one each, and fail alone.
BATCH_CHARS = 1_000_000
#: How often the database may turn a checkpoint down before a tool that waits for it gives up.
MAX_REJECTIONS = 3


@dataclass(eq=False, kw_only=True, slots=True)
class Lease:
    """A process's hold on one live run."""

    run: int
    #: Grows whenever ``checkpoint`` would change.
    revision: Callable[[], int]
    checkpoint: Callable[[], str]
    used: Callable[[], Sequence[Use]]
    halt: Callable[..., Any]
    saved_revision: int = 0
    rejections: int = 0
    lost: bool = False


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
        """Return once the run as it is now is in its checkpoint, or has been halted."""
        wanted = lease.revision()
        while lease.saved_revision < wanted and not lease.lost:
            if lease.rejections >= MAX_REJECTIONS:
                lease.halt(Run.Status.FAILED, "not_saved")
                return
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
        batch, alone = _shared_out({lease.run: lease.checkpoint() for lease in changed})
        used = {lease.run: uses for lease in changed if (uses := lease.used())}
        try:
            renewed, stops = await in_heartbeat_thread(
                lifecycle.renew, self.holder, [lease.run for lease in leases], batch, used
            )
        except DatabaseError:
            self._outage.report()
            return
        self._outage.clear()
        for lease in leases:
            if lease.run not in stops:  # Taken over, or deleted with its thread.
                lease.lost = True
                lease.halt(Run.Status.INTERRUPTED)
            elif stops[lease.run]:
                lease.halt(Run.Status.STOPPED)
        for lease in (lease for lease in changed if lease.run in renewed):
            if lease.run in batch or await self._save_alone(lease, alone[lease.run]):
                lease.saved_revision, lease.rejections = revisions[lease], 0

    async def _save_alone(self, lease: Lease, checkpoint: str) -> bool:
        try:
            return await in_heartbeat_thread(
                lifecycle.save_checkpoint, self.holder, lease.run, checkpoint
            )
        except DatabaseError as error:
            if not lease.rejections:
                logger.warning(
                    "Cannot save a checkpoint of %d characters: %s", len(checkpoint), error
                )
            lease.rejections += 1
            return False


def _shared_out(checkpoints: Mapping[int, str]) -> tuple[dict[int, str], dict[int, str]]:
    batch: dict[int, str] = {}
    alone: dict[int, str] = {}
    room = BATCH_CHARS
    for run, text in sorted(checkpoints.items(), key=lambda item: len(item[1])):
        room -= len(text)
        (batch if room >= 0 else alone)[run] = text
    return batch, alone
