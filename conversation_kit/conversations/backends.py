"""The two places for a thread's text, behind one interface: its own column, or a site's store."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache as computed_once
from typing import Any, ClassVar, NamedTuple, Protocol

from django.db.models import Exists, OuterRef, QuerySet, Subquery

from conversation_kit.concurrency import blocking
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.db import encryption
from conversation_kit.db.transactions import lock_thread, write_transaction
from conversation_kit.history import ParsedHistory
from conversation_kit.models import Approval, ArchivedTurn, Run, Thread
from conversation_kit.search import index
from conversation_kit.search.words import passages
from conversation_kit.stores import DjangoConversationStore, get_store

from .cache import WORTH_CACHING, cache

NewThreads = Sequence[tuple[Thread, str | None]]


class StoreFailed(Exception):
    """The site's store could not load a thread."""


class Row(NamedTuple):
    """A thread and its newest run, as they were at one moment."""

    thread: Thread | None = None
    last_run: int = 0
    last_status: str = ""
    has_pending_calls: bool = False


class Update(Protocol):
    """A change to a thread's text and to the rows that go with it. Each step may be repeated."""

    def plan(self, history: ParsedHistory) -> ParsedHistory | None:
        """Return the conversation as it should be, or ``None`` to leave it as it is."""

    def prepare(self) -> bool:
        """Write what must outlive a crash between saving the text and ``commit``."""

    def commit(self, thread: Thread, **columns: str | None) -> bool:
        """Write the rows, and these columns of the locked thread. False calls the update off."""


class Backend(ABC):
    """Reads and writes threads' text. Sync methods use the caller's connection."""

    #: Whether the words are in the thread's row, so that they go with it and may be indexed.
    keeps_text_in_row: ClassVar[bool]

    @abstractmethod
    def read_text(self, thread_id: str) -> str | None:
        """Return the text, past the cache that is there for live chats. Raises ``StoreFailed``."""

    @abstractmethod
    def read(self, thread_id: str) -> ParsedHistory:
        """Return the conversation, which is shared and must not be changed."""

    @abstractmethod
    async def read_with_row(self, thread_id: str) -> tuple[Row, ParsedHistory]:
        """Return the thread's row, and a conversation that is no older."""

    @abstractmethod
    async def update(self, thread_id: str, update: Update) -> bool:
        """Carry an update out, and return whether it was committed."""

    @abstractmethod
    def creating(self, threads: NewThreads) -> AbstractContextManager[None]:
        """Insert threads with their texts, and whatever rows the block adds, or else nothing."""

    async def aread(self, thread_id: str) -> ParsedHistory:
        _, history = await self.read_with_row(thread_id)
        return history


class ColumnBackend(Backend):
    """The text is in ``Thread.conversation``, and changes in one transaction with the rows."""

    keeps_text_in_row = True

    def read_text(self, thread_id: str) -> str | None:
        return Thread.objects.filter(pk=thread_id).values_list("conversation", flat=True).first()

    def read(self, thread_id: str) -> ParsedHistory:
        return cache.parse(thread_id, self.read_text(thread_id))

    async def read_with_row(self, thread_id: str) -> tuple[Row, ParsedHistory]:
        return await in_database_thread(self._read, thread_id)

    async def update(self, thread_id: str, update: Update) -> bool:
        return await in_database_thread(self._update, thread_id, update)

    @contextmanager
    def creating(self, threads: NewThreads) -> Iterator[None]:
        words = [p for row, text in threads for p in passages(row.pk, ParsedHistory.parse(text))]
        for thread, text in threads:
            thread.conversation, thread.indexed_bytes = text, encryption.stored_size(text)
        with write_transaction():
            Thread.objects.bulk_create(thread for thread, _ in threads)
            index.add(words)
            yield

    def _read(self, thread_id: str) -> tuple[Row, ParsedHistory]:
        row = _read_row(thread_id, _with_last_run())
        return row, cache.parse(thread_id, row.thread.conversation if row.thread else None)

    def _update(self, thread_id: str, update: Update) -> bool:
        with write_transaction():
            if (thread := lock_thread(thread_id, text=True)) is None:
                return False
            history = cache.parse(thread_id, thread.conversation)
            if (changed := update.plan(history)) is None:
                return update.commit(thread)
            columns = {"conversation": changed.text}
            # Outdated passages are left to the next search, so that no answer waits for them.
            if indexed := index.is_current(thread, history):
                columns["indexed_bytes"] = str(encryption.stored_size(changed.text))
            if not update.commit(thread, **columns):
                return False
            if indexed:
                index.follow(thread_id, history, changed)
            cache.put(thread_id, changed)  # After a rollback, it differs from what is stored.
        return True


class StoreBackend(Backend):
    """The text is in the site's store, which shares no transaction with the rows."""

    keeps_text_in_row = False

    def read_text(self, thread_id: str) -> str | None:
        try:
            return blocking.call(_load, thread_id)
        except Exception as error:
            message = f"The store could not load thread {thread_id}: {type(error).__name__}"
            raise StoreFailed(message) from error

    def read(self, thread_id: str) -> ParsedHistory:
        return cache.parse(thread_id, blocking.call(_load, thread_id))

    async def aread(self, thread_id: str) -> ParsedHistory:
        text = await _load(thread_id)
        if len(text or "") < WORTH_CACHING:
            return ParsedHistory.parse(text)
        return await asyncio.to_thread(cache.parse, thread_id, text)

    async def read_with_row(self, thread_id: str) -> tuple[Row, ParsedHistory]:
        row = await in_database_thread(_read_row, thread_id, _with_last_run().defer("conversation"))
        return row, await self.aread(thread_id)

    async def update(self, thread_id: str, update: Update) -> bool:
        # A save cannot be made conditional, so none may begin after the lease may have lapsed.
        async with asyncio.timeout(conf.LEASE_SECONDS):
            changed = await in_database_thread(update.plan, await self.aread(thread_id))
            if await in_database_thread(_while_locked, thread_id, lambda _: update.prepare()):
                if changed and changed.text:
                    await _save(thread_id, changed.text)
                    cache.put(thread_id, changed)
                if await in_database_thread(_while_locked, thread_id, update.commit):
                    return True
            # A thread that has had a run has none only if it was deleted.
            if not await in_database_thread(Run.objects.filter(thread=thread_id).exists):
                cache.forget(thread_id)
                await get_store().delete(thread_id)  # A save, now or earlier, brought it back.
        return False

    @contextmanager
    def creating(self, threads: NewThreads) -> Iterator[None]:
        rows = [thread for thread, _ in threads]
        with write_transaction():
            Thread.objects.bulk_create(rows)
            yield
        try:
            for thread, text in threads:
                if text is not None:
                    blocking.call(_save, thread.pk, text)
        except BaseException:
            Thread.objects.filter(pk__in=[row.pk for row in rows]).only("pk").delete()
            raise
        Thread.objects.bulk_update(rows, ["updated_at"])  # A store may have touched them.


def get_backend() -> Backend:
    # Not for a subclass of the default store, which may transform the text and has to be called.
    return ColumnBackend() if type(get_store()) is DjangoConversationStore else StoreBackend()


def store_gets_ciphertext() -> bool:
    """The default store and its subclasses write to a column that encrypts by itself."""
    return not isinstance(get_store(), DjangoConversationStore)


async def _load(thread_id: str) -> str | None:
    text = await get_store().load(thread_id)
    if text and text.startswith(encryption.MARK) and store_gets_ciphertext():
        return await asyncio.to_thread(encryption.decrypt, text)
    return text


async def _save(thread_id: str, text: str) -> None:
    if encryption.in_use() and store_gets_ciphertext():
        text = await asyncio.to_thread(encryption.encrypt, text)
    await get_store().save(thread_id, text)


def after_turn_archived(instance: ArchivedTurn, created: bool, raw: bool, **kwargs: object) -> None:
    if created and not raw and get_backend().keeps_text_in_row:
        index.add(passages(instance.thread_id, ParsedHistory(), [instance]))


def _while_locked(thread_id: str, write: Callable[[Thread], bool]) -> bool:
    with write_transaction():
        thread = lock_thread(thread_id)
        return thread is not None and write(thread)


@computed_once
def _with_last_run() -> QuerySet[Any]:
    newest = Run.objects.filter(thread=OuterRef("pk")).order_by("-pk")[:1]
    return Thread.objects.annotate(
        last_run=Subquery(newest.values("pk")),
        last_status=Subquery(newest.values("status")),
        has_pending_calls=Exists(Approval.objects.filter(thread=OuterRef("pk"), pending=True)),
    )


def _read_row(thread_id: str, threads: QuerySet[Any]) -> Row:
    if (thread := next(iter(threads.filter(pk=thread_id)), None)) is None:
        return Row()
    return Row(thread, thread.last_run or 0, thread.last_status or "", thread.has_pending_calls)
