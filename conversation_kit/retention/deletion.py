"""What happens when a thread is deleted, by whatever route: deleted stays deleted."""

from django.db import transaction
from django.db.models import CharField
from django.db.models.functions import Cast
from django.utils import timezone

from conversation_kit import signals
from conversation_kit.concurrency import blocking
from conversation_kit.db.transactions import take_sqlites_write_lock
from conversation_kit.identity import User
from conversation_kit.models import Run, Thread, Tombstone
from conversation_kit.runs import handover, nudge
from conversation_kit.storage.backends import get_backend
from conversation_kit.storage.cache import cache
from conversation_kit.stores import get_store


def before_thread_deleted(instance: Thread, using: str, **kwargs: object) -> None:
    thread_id, now = instance.pk, timezone.now()
    take_sqlites_write_lock()
    # Waits for a claim or a settle in progress, and keeps later ones out.
    list(Thread.objects.filter(pk=thread_id).select_for_update().values_list("pk"))
    runs = Run.objects.filter(thread=thread_id)
    runs.filter(live=True).update(live=None, status=Run.Status.STOPPED, finished_at=now)
    # The rows stay for their usage, without anything that a person wrote.
    runs.update(
        thread=None,
        client_id=Cast("pk", CharField()),
        request_id="",
        replaces="",
        error="",
        input="",
        prompt="",
        checkpoint="",
    )
    tombstone = Tombstone(
        pk=Tombstone.digest_of(thread_id),
        deleted_at=now,
        unerased_id="" if get_backend().keeps_text_in_row else thread_id,
    )
    tombstone.save(using=using)
    transaction.on_commit(lambda: _after_thread_deleted(thread_id, tombstone), using, robust=True)


def before_user_deleted(instance: User, **kwargs: object) -> None:
    take_sqlites_write_lock()
    handover.release(instance)


def erase_from_store(thread_id: str) -> None:
    """Delete the text from a custom store. Until this works, the tombstone remembers to."""
    # If the id has been used again since, the text is the new thread's.
    if not Thread.objects.filter(pk=thread_id).exists():
        blocking.call(get_store().delete, thread_id)
    Tombstone.objects.filter(pk=Tombstone.digest_of(thread_id)).update(unerased_id="")


def _after_thread_deleted(thread_id: str, tombstone: Tombstone) -> None:
    cache.forget(thread_id)
    nudge(thread_id)
    try:
        if tombstone.unerased_id:
            erase_from_store(thread_id)
    finally:
        signals.thread_deleted.send_robust(Thread, thread_id=thread_id)
