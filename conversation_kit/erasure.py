"""Removing people's words and files."""

from collections.abc import Iterator

from django.db.models import QuerySet

from .db.batches import BATCH_SIZE, batches
from .db.transactions import kit_connection, lock_threads, write_transaction
from .files import storing
from .identity import User
from .models import Attachment, Run, Spend, Thread, Tombstone
from .retention.deletion import erase_from_store
from .runs import handover

__all__ = ["erase"]


def erase(user: User) -> int:
    """Delete a user's threads and uploads, keep the account, and return how many threads went.

    If a store or the files' storage fails, its exception is raised. Calling again finishes the job.
    """
    if user.pk is None:  # As a filter, None would match every guest's threads.
        raise ValueError("Only a saved user can be erased.")
    count = sum(delete_in_batches(Thread.objects.filter(owner=user.pk)))
    with write_transaction():
        Attachment.objects.filter(owner=user.pk).delete()
        handover.release(user)
        for model in (Run, Spend):  # Their figures stay, under a hash, so that budgets hold.
            model.objects.filter(owner=user.pk).update(owner=None)
    kit_connection().on_commit(finish_erasing)
    return count


def delete_in_batches(threads: QuerySet[Thread], size: int = BATCH_SIZE) -> Iterator[int]:
    """Delete without loading any text, a transaction a batch. Yields each batch's count."""
    threads = threads.only("pk")
    for batch in batches(threads, size):
        ids = [thread.pk for thread in batch]
        with write_transaction():
            # Lock first and filter again: a thread may have been used since it was picked.
            lock_threads(ids)
            _, deleted = threads.filter(pk__in=ids).delete()
        yield deleted.get(Thread._meta.label, 0)


def finish_erasing() -> None:
    """Retry what a custom store or the files' storage failed to delete earlier."""
    try:
        storing.delete_strays()
    finally:
        for batch in batches(Tombstone.objects.exclude(unerased_id="")):
            for tombstone in batch:
                erase_from_store(tombstone.unerased_id)
