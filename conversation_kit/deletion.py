"""What happens when a thread is deleted, by whatever route: deleted stays deleted."""

from django.db import transaction
from django.db.models import CharField
from django.db.models.functions import Cast
from django.utils import timezone

from . import blocking, records, signals
from .models import Attachment, Run, Thread, Tombstone
from .runs import nudge
from .stores import get_store, uses_own_column


def before_thread_deleted(instance: Thread, using: str, **kwargs: object) -> None:
    thread_id, now = instance.pk, timezone.now()
    # Waits for a claim or a settle in progress, and keeps later ones out.
    list(Thread.objects.filter(pk=thread_id).select_for_update().values_list("pk"))
    runs = Run.objects.filter(thread=thread_id)
    runs.filter(live=True).update(live=None, status=Run.Status.STOPPED, finished_at=now)
    # The rows stay for their usage, without anything that a person wrote.
    runs.update(
        thread=None,
        client_id=Cast("pk", CharField()),
        replaces="",
        error="",
        prompt="",
        checkpoint="",
    )
    Tombstone(
        pk=Tombstone.digest_of(thread_id),
        deleted_at=now,
        unerased_id="" if uses_own_column() else thread_id,
    ).save(using=using)
    transaction.on_commit(lambda: _after_thread_deleted(thread_id), using, robust=True)


def after_attachment_deleted(instance: Attachment, using: str, **kwargs: object) -> None:
    if name := instance.file.name:
        storage = instance.file.storage
        transaction.on_commit(lambda: storage.delete(name), using, robust=True)


def erase_from_store(thread_id: str) -> None:
    """Delete the text from a custom store. Until this works, the tombstone remembers to."""
    # If the id has been used again since, the text is the new thread's.
    if not Thread.objects.filter(pk=thread_id).exists():
        blocking.call(get_store().delete, thread_id)
    Tombstone.objects.filter(pk=Tombstone.digest_of(thread_id)).update(unerased_id="")


def _after_thread_deleted(thread_id: str) -> None:
    records.cache.forget(thread_id)
    nudge(thread_id)
    try:
        if not uses_own_column():
            erase_from_store(thread_id)
    finally:
        signals.thread_deleted.send_robust(Thread, thread_id=thread_id)
