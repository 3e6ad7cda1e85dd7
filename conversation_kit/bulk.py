"""Going through many threads from sync code, in bounded memory."""

from collections.abc import Iterator
from typing import TypeVar

from django.db.models import Model, QuerySet

from . import blocking
from .models import Thread
from .stores import get_store, uses_own_column

BATCH_SIZE = 200

M = TypeVar("M", bound=Model)


class StoreFailed(Exception):
    pass


def batches(rows: QuerySet[M], size: int = BATCH_SIZE) -> Iterator[list[M]]:
    """Page by primary key. ``iterator()`` would fetch everything at once on MySQL."""
    rest = rows = rows.order_by("pk")
    while batch := list(rest[:size]):
        rest = rows.filter(pk__gt=batch[-1].pk)
        yield batch


def stored_text(thread_id: str) -> str | None:
    """Load from the site's store, past the cache that is there for live chats."""
    if uses_own_column():  # On the caller's connection, and so within its transaction.
        return Thread.objects.filter(pk=thread_id).values_list("conversation", flat=True).first()
    try:
        return blocking.call(get_store().load, thread_id)
    except Exception as error:
        message = f"The store could not load thread {thread_id}: {type(error).__name__}"
        raise StoreFailed(message) from error
