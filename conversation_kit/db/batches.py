"""Going through many rows from sync code, in bounded memory."""

from collections.abc import Iterator
from typing import TypeVar

from django.db.models import Model, QuerySet

BATCH_SIZE = 200

M = TypeVar("M", bound=Model)


def batches(rows: QuerySet[M], size: int = BATCH_SIZE) -> Iterator[list[M]]:
    """Page by primary key. ``iterator()`` would fetch everything at once on MySQL."""
    rest = rows = rows.order_by("pk")
    while batch := list(rest[:size]):
        rest = rows.filter(pk__gt=batch[-1].pk)
        yield batch
