"""Tidying what no chat will come back for."""

from contextlib import suppress
from datetime import timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from conversation_kit import runs
from conversation_kit.concurrency import blocking
from conversation_kit.db.batches import batches
from conversation_kit.db.encryption import MissingKey
from conversation_kit.db.transactions import write_transaction
from conversation_kit.erasure import finish_erasing
from conversation_kit.files.uploads import past_attempts, unused_uploads
from conversation_kit.models import Run, Thread
from conversation_kit.runs.lifecycle import clear_last_checkpoints, dead_runs


def tidy() -> None:
    for runs_left in batches(dead_runs().only("thread")):
        for run in runs_left:
            settle_dead_run(str(run.thread_id))
    clear_last_checkpoints(Run.objects.all())
    for uploads in batches(unused_uploads()):
        with write_transaction():
            unused_uploads().filter(pk__in=[upload.pk for upload in uploads]).delete()
    past_attempts().delete()
    finish_erasing()


def idle_threads(age: timedelta) -> QuerySet[Thread]:
    cutoff = timezone.now() - age
    # A thread's own time moves only when a run settles.
    used = Run.objects.filter(thread=OuterRef("pk"), live=True, started_at__gte=cutoff)
    return Thread.objects.filter(~Exists(used), updated_at__lt=cutoff)


def settle_dead_run(thread_id: str) -> bool:
    with suppress(MissingKey):  # It is logged, and the run waits for its key.
        return blocking.call(_settle_dead_run, thread_id)
    return False


async def _settle_dead_run(thread_id: str) -> bool:
    return await runs.get_hub().recover(thread_id)
