"""Finding that a run's process has gone silent, and how that run ended."""

import logging
import math
import time
import uuid
from collections.abc import Collection
from dataclasses import replace

from conversation_kit import signals
from conversation_kit.broadcast.checkpoints import Progress
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.history import ParsedHistory
from conversation_kit.models import Run
from conversation_kit.models.runs import current_pause

from . import lifecycle
from .announcing import announce_message, announce_run
from .changes import Ending

logger = logging.getLogger("conversation_kit")

#: How much longer than this process another may take to find that the database is back.
RECONNECT_SECONDS = 3.0
#: How often a save has to fail, between writes that succeed, to count as one that never will.
SAVE_TRIES = 3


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


async def recover(thread_id: str, holder: uuid.UUID, sparing: Collection[uuid.UUID] = ()) -> bool:
    """Settle the thread's live run from its checkpoint if it is dead, and say whether it was."""
    run = await in_database_thread(lifecycle.reclaim, thread_id, holder, list(sparing))
    if run is None:
        return False
    logger.warning("Run %s on thread %s lost its process; settling it", run, thread_id)
    opening = ParsedHistory.parse(run.prompt).messages
    await _settle_somehow(run, await in_database_thread(_ending_of, run))
    if not run.live:
        await announce_run(signals.run_finished, run)
        await announce_message(run, opening)
    return True


def _ending_of(run: Run) -> Ending:
    if current_pause().filter(thread=run.thread_id).exists():
        return Ending(status=Run.Status.PAUSED)  # It left the pause as it was.
    if run.kind != Run.Kind.ANSWER:
        return Ending(status=Run.Status.FINISHED)
    progress = lifecycle.last_progress(run)
    if run.stop_requested:
        return Ending(status=Run.Status.STOPPED, progress=progress)
    return Ending(status=Run.Status.INTERRUPTED, cause="interrupted", progress=progress)


async def _settle_somehow(run: Run, ending: Ending) -> None:
    """Words that the conversation will not take go to the archive, and the thread is free."""
    apart = replace(ending, unsavable=True)
    question_alone = replace(apart, progress=Progress(used=ending.progress.used))
    for each in [*[ending] * SAVE_TRIES, *[apart] * SAVE_TRIES]:
        try:
            await lifecycle.settle(run, each)
            return
        except Exception:
            logger.warning("Could not store run %s", run, exc_info=True)
            await in_database_thread(lifecycle.renew, run.holder, [run.pk], {}, {})  # An outage.
    await lifecycle.settle(run, question_alone)
