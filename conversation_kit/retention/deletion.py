"""What happens when a thread is deleted, by whatever route: deleted stays deleted."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models import Model
from django.db.models.signals import pre_delete
from django.utils import timezone

from conversation_kit import signals
from conversation_kit.concurrency import blocking
from conversation_kit.conversations.backends import get_backend
from conversation_kit.conversations.cache import cache
from conversation_kit.db.transactions import lock_threads, take_sqlites_write_lock
from conversation_kit.files import storing
from conversation_kit.identity import User
from conversation_kit.models import Attachment, Thread, Tombstone
from conversation_kit.runs import handover, lifecycle, nudge
from conversation_kit.stores import get_store

logger = logging.getLogger("conversation_kit")

#: Threads to a statement, within every database's limit on parameters.
THREADS_AT_ONCE = 300
#: Each costs every process some queries. Without one, a run or a socket notices within a second.
MOST_NUDGES = 20


def watch(sender: type[Model], **kwargs: object) -> None:
    """Hear of a model's deletions if they concern the kit. A proxy sends them as itself."""
    receivers: dict[object, Callable[..., None]] = {
        Thread: before_thread_deleted,
        Attachment: storing.before_attachment_deleted,
        get_user_model(): before_user_deleted,
    }
    if receiver := receivers.get(sender._meta.concrete_model):
        pre_delete.connect(receiver, sender)


def before_thread_deleted(instance: Thread, using: str, **kwargs: object) -> None:
    together = getattr(instance, "_deleted_with", [instance.pk])  # See ``cascade_and_group``.
    ids = sorted(together)
    together.clear()
    for thread_id in ids[:MOST_NUDGES]:
        transaction.on_commit(partial(nudge, thread_id), using)
    for start in range(0, len(ids), THREADS_AT_ONCE):
        _bury(some := ids[start : start + THREADS_AT_ONCE])
        transaction.on_commit(partial(_after_threads_deleted, some), using)


def before_user_deleted(instance: User, **kwargs: object) -> None:
    take_sqlites_write_lock()
    handover.release(instance)


def erase_from_store(thread_id: str) -> None:
    """Delete the text from a custom store. Until this works, the tombstone remembers to."""
    # If the id has been used again since, the text is the new thread's.
    if not Thread.objects.filter(pk=thread_id).exists():
        blocking.call(get_store().delete, thread_id)
    Tombstone.objects.filter(pk=Tombstone.digest_of(thread_id)).update(unerased_id="")


def _bury(ids: Sequence[str]) -> None:
    now, in_row = timezone.now(), get_backend().keeps_text_in_row
    take_sqlites_write_lock()
    # Waits for a claim or a settle in progress, and keeps later ones out.
    lock_threads(ids)
    lifecycle.detach(ids)
    tombstones = [
        Tombstone(pk=Tombstone.digest_of(pk), deleted_at=now, unerased_id="" if in_row else pk)
        for pk in ids
    ]
    Tombstone.objects.filter(pk__in=[tombstone.pk for tombstone in tombstones]).delete()
    Tombstone.objects.bulk_create(tombstones, ignore_conflicts=True)


def _after_threads_deleted(ids: Sequence[str]) -> None:
    for thread_id in ids:
        try:
            cache.forget(thread_id)
            if not get_backend().keeps_text_in_row:
                erase_from_store(thread_id)
        except Exception:
            logger.exception("Thread %s is left for prune_threads to erase", thread_id)
        signals.thread_deleted.send_robust(Thread, thread_id=thread_id)
