"""Tidying what no chat will come back for."""

from datetime import timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from conversation_kit import runs
from conversation_kit.concurrency import blocking
from conversation_kit.conf import conf
from conversation_kit.db.batches import batches
from conversation_kit.db.transactions import write_transaction
from conversation_kit.erasure import finish_erasing
from conversation_kit.files.uploads import unused_uploads
from conversation_kit.models import Run, Thread, Tombstone
from conversation_kit.runs.recovery import clear_last_checkpoints, dead_runs


def tidy() -> None:
    for runs_left in batches(dead_runs().only("thread")):
        for run in runs_left:
            settle_dead_run(str(run.thread_id))
    clear_last_checkpoints(Run.objects.all())
    for uploads in batches(unused_uploads()):
        with write_transaction():
            unused_uploads().filter(pk__in=[upload.pk for upload in uploads]).delete()
    finish_erasing()
    expired_tombstones().delete()


def idle_threads(age: timedelta) -> QuerySet[Thread]:
    cutoff = timezone.now() - age
    # A thread's own time moves only when a run settles.
    used = Run.objects.filter(thread=OuterRef("pk"), live=True, started_at__gte=cutoff)
    return Thread.objects.filter(~Exists(used), updated_at__lt=cutoff)


def expired_tombstones() -> QuerySet[Tombstone]:
    cutoff = timezone.now() - timedelta(seconds=conf.DELETED_ID_SECONDS)
    return Tombstone.objects.filter(deleted_at__lt=cutoff, unerased_id="")


def settle_dead_run(thread_id: str) -> bool:
    return blocking.call(_settle_dead_run, thread_id)


async def _settle_dead_run(thread_id: str) -> bool:
    return await runs.get_hub().recover(thread_id)
