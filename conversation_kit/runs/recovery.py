"""Settling the run of a process that has gone silent."""

import logging
import math
import time
import uuid
from collections.abc import Collection
from datetime import timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.models import Approval, Run, lease_lapsed, scheduled

from .checkpoints import Checkpoint
from .ending import Ending
from .settle import settle

logger = logging.getLogger("conversation_kit")

#: How long a settled run keeps its last checkpoint for watchers that poll.
LAST_CHECKPOINT_LIFETIME = timedelta(seconds=30)
#: How much longer than this process another may take to find that the database is back.
RECONNECT_SECONDS = 3.0


class Contact:
    """A server's contact with the database. While that was away, no lease could be renewed."""

    def __init__(self) -> None:
        self._last = math.inf  # Commands and workers keep no contact, and so lose none.
        self._regained = -math.inf

    def made(self) -> None:
        if self._is_lost:
            self._regained = time.monotonic()
        self._last = time.monotonic()

    @property
    def is_steady(self) -> bool:
        """Whether a lapsed lease is a sign of a dead process."""
        since = time.monotonic() - self._regained
        return not self._is_lost and since > conf.LEASE_SECONDS + RECONNECT_SECONDS

    @property
    def _is_lost(self) -> bool:
        return time.monotonic() - self._last > conf.LEASE_SECONDS


def dead_runs() -> QuerySet[Run]:
    return Run.objects.filter(lease_lapsed(), ~scheduled(), live=True)


async def recover(thread_id: str, holder: uuid.UUID, sparing: Collection[uuid.UUID] = ()) -> bool:
    """Settle the thread's live run from its checkpoint if it is dead, and say whether it was."""
    run = await in_database_thread(_take_over, thread_id, holder, list(sparing))
    if run is None:
        return False
    logger.warning("Run %s on thread %s lost its process; settling it", run, thread_id)
    progress = Checkpoint.of(run).progress
    pending = Approval.objects.filter(thread=thread_id, pending=True)
    if await in_database_thread(pending.exists):  # It left the pause as it was.
        ending = Ending(status=Run.Status.PAUSED)
    elif run.kind != Run.Kind.ANSWER:
        ending = Ending(status=Run.Status.FINISHED)
    elif run.stop_requested:
        ending = Ending(status=Run.Status.STOPPED, progress=progress)
    else:
        ending = Ending(status=Run.Status.INTERRUPTED, cause="interrupted", progress=progress)
    await settle(run, ending)
    return True


def clear_last_checkpoints(runs: QuerySet[Run]) -> None:
    settled = runs.filter(live=None, finished_at__lt=timezone.now() - LAST_CHECKPOINT_LIFETIME)
    settled.exclude(checkpoint="").update(checkpoint="")


def _take_over(thread_id: str, holder: uuid.UUID, sparing: list[uuid.UUID]) -> Run | None:
    dead = dead_runs().filter(thread=thread_id)
    run = dead.first()
    if run is None or run.key in sparing:
        return None
    if not dead.filter(pk=run.pk).update(holder=holder, heartbeat_at=Now()):
        return None
    return Run.objects.filter(pk=run.pk, live=True).first()
