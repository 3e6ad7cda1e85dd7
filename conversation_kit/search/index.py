"""Keeping each thread's passages in step with its text. Only for text that is in the row.

``Thread.indexed_bytes`` is the stored size of the text that the passages were made from. Any other
size shows a write from outside the kit, and the next search reads that thread again.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from django.db.models import IntegerField, QuerySet
from django.db.models.functions import Coalesce
from django.db.models.lookups import Exact

from conversation_kit.db.batches import batches
from conversation_kit.db.encryption import Sealed, encrypt, stored_size
from conversation_kit.db.expressions import ByteLength
from conversation_kit.db.transactions import kit_connection, lock_threads, write_transaction
from conversation_kit.history import ParsedHistory
from conversation_kit.models import ArchivedTurn, Passage, Thread

from .words import passages

#: Threads to a transaction. Their runs cannot settle meanwhile.
BATCH_SIZE = 100
INSERT = (
    f"INSERT INTO {Passage._meta.db_table} (thread_id, staff_only, archived, text)"  # noqa: S608
    " VALUES (%s, %s, %s, %s)"
)


def is_current(thread: Thread, history: ParsedHistory) -> bool:
    return (thread.indexed_bytes or 0) == stored_size(history.text)


def add(new: Iterable[Passage]) -> None:
    # Every answer pays for this, and the ORM would take several times as long to build it.
    rows = [(p.thread_id, p.staff_only, p.archived, encrypt(p.text)) for p in new]
    with kit_connection().cursor() as cursor:
        if len(rows) == 1:
            cursor.execute(INSERT, rows[0])
        elif rows:
            cursor.executemany(INSERT, rows)


def follow(thread_id: str, before: ParsedHistory, after: ParsedHistory) -> None:
    """Bring current passages up to a change. Only an edit reads the older messages again."""
    old, new = before.messages, after.messages
    if len(new) >= len(old) and all(map(operator.is_, old, new)):
        add(passages(thread_id, ParsedHistory(messages=new[len(old) :])))
    else:
        Passage.objects.filter(thread=thread_id, archived=False).delete()
        add(passages(thread_id, after))


def outdated(threads: QuerySet[Thread]) -> QuerySet[Thread]:
    indexed = Coalesce("indexed_bytes", 0, output_field=IntegerField())
    return threads.exclude(Exact(indexed, Coalesce(ByteLength("conversation"), 0)))


def rebuild(threads: QuerySet[Thread]) -> Iterator[int]:
    """Make the threads' passages anew, a transaction a batch. Yields each batch's count."""
    for batch in batches(Thread.objects.filter(pk__in=threads.values("pk")).only("pk"), BATCH_SIZE):
        _rebuild([thread.pk for thread in batch])
        yield len(batch)


def _rebuild(ids: Sequence[str]) -> None:
    threads = Thread.objects.filter(pk__in=ids).order_by("pk")
    with write_transaction():
        lock_threads(ids)
        sizes = dict(threads.values_list("pk", ByteLength("conversation")))
        archived = defaultdict(list)
        for turn in ArchivedTurn.objects.filter(thread__in=ids):
            archived[turn.thread_id].append(turn)
        for some in _few_at_once(sizes):
            texts = {
                pk: text
                for pk, text in threads.filter(pk__in=some).values_list("pk", "conversation")
                # Without its key, a thread keeps the passages that it has.
                if not any(
                    isinstance(t, Sealed) for t in [text, *(a.messages for a in archived[pk])]
                )
            }
            Passage.objects.filter(thread__in=texts).delete()
            add(
                passage
                for pk, text in texts.items()
                for passage in passages(pk, ParsedHistory.parse(text), archived[pk])
            )
            threads.filter(pk__in=texts).update(
                indexed_bytes=Coalesce(ByteLength("conversation"), 0)
            )


def _few_at_once(sizes: dict[str, int | None]) -> list[list[str]]:
    """Fetch the texts together, unless that would take much memory."""
    together = sum(size or 0 for size in sizes.values()) < 16 * 1024 * 1024
    return [list(sizes)] if together else [[thread_id] for thread_id in sizes]
