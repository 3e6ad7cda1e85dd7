"""The two places for a thread's text, behind one interface: its own column, or a site's store."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar, Protocol

from conversation_kit.concurrency import blocking
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.db.transactions import write_transaction
from conversation_kit.history import ParsedHistory
from conversation_kit.models import ArchivedTurn, Run, Thread
from conversation_kit.search import index
from conversation_kit.search.words import passages
from conversation_kit.stores import DjangoConversationStore, get_store

from .cache import WORTH_CACHING, cache
from .rows import Row, read_row, write_text

NewThreads = Sequence[tuple[Thread, str | None]]


class StoreFailed(Exception):
    """The site's store could not load a thread."""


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
        _, history = self._read(thread_id)
        return history

    async def read_with_row(self, thread_id: str) -> tuple[Row, ParsedHistory]:
        return await in_database_thread(self._read, thread_id)

    async def update(self, thread_id: str, update: Update) -> bool:
        return await in_database_thread(self._update, thread_id, update)

    @contextmanager
    def creating(self, threads: NewThreads) -> Iterator[None]:
        words = [p for row, text in threads for p in passages(row.pk, ParsedHistory.parse(text))]
        for thread, text in threads:
            thread.conversation, thread.indexed_bytes = text, index.size_of(text)
        with write_transaction():
            Thread.objects.bulk_create(thread for thread, _ in threads)
            index.add(words)
            yield

    def _read(self, thread_id: str, *, lock: bool = False) -> tuple[Row, ParsedHistory]:
        # Where rows have no version, the text itself is fetched and compared.
        if (cached := cache.get(thread_id)) and cached.version:
            row = read_row(thread_id, text=False, lock=lock)
            if row.version == cached.version:
                return row, cached.history
        row = read_row(thread_id, text=True, lock=lock)
        if row.thread is None:
            return row, ParsedHistory()
        return row, cache.parse(thread_id, row.thread.conversation, row.version)

    def _update(self, thread_id: str, update: Update) -> bool:
        with write_transaction():
            row, history = self._read(thread_id, lock=True)
            if (thread := row.thread) is None:
                return False
            if (changed := update.plan(history)) is None:
                return update.commit(thread)
            is_long = bool(row.version) and len(changed.text or "") >= WORTH_CACHING
            columns = {} if is_long else {"conversation": changed.text}
            # Outdated passages are left to the next search, so that no answer waits for them.
            if indexed := index.is_current(thread, history):
                columns["indexed_bytes"] = str(index.size_of(changed.text))
            if not update.commit(thread, **columns):
                return False
            if indexed:
                index.follow(thread_id, history, changed)
            version = write_text(thread_id, history.text, changed.text) if is_long else ""
            cache.put(thread_id, changed, version)  # After a rollback, it fails its check.
        return True


class StoreBackend(Backend):
    """The text is in the site's store, which shares no transaction with the rows."""

    keeps_text_in_row = False

    def read_text(self, thread_id: str) -> str | None:
        try:
            return blocking.call(get_store().load, thread_id)
        except Exception as error:
            message = f"The store could not load thread {thread_id}: {type(error).__name__}"
            raise StoreFailed(message) from error

    def read(self, thread_id: str) -> ParsedHistory:
        return cache.parse(thread_id, blocking.call(get_store().load, thread_id))

    async def aread(self, thread_id: str) -> ParsedHistory:
        text = await get_store().load(thread_id)
        if len(text or "") < WORTH_CACHING:
            return ParsedHistory.parse(text)
        return await asyncio.to_thread(cache.parse, thread_id, text)

    async def read_with_row(self, thread_id: str) -> tuple[Row, ParsedHistory]:
        row = await in_database_thread(read_row, thread_id, text=False)
        return row, await self.aread(thread_id)

    async def update(self, thread_id: str, update: Update) -> bool:
        store = get_store()
        # A save cannot be made conditional, so none may begin after the lease may have lapsed.
        async with asyncio.timeout(conf.LEASE_SECONDS):
            changed = await in_database_thread(update.plan, await self.aread(thread_id))
            if await in_database_thread(_while_locked, thread_id, lambda _: update.prepare()):
                if changed and changed.text:
                    await store.save(thread_id, changed.text)
                    cache.put(thread_id, changed)
                if await in_database_thread(_while_locked, thread_id, update.commit):
                    return True
            # A thread that has had a run has none only if it was deleted.
            if not await in_database_thread(Run.objects.filter(thread=thread_id).exists):
                cache.forget(thread_id)
                await store.delete(thread_id)  # A save, now or earlier, brought it back.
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
                    blocking.call(get_store().save, thread.pk, text)
        except BaseException:
            Thread.objects.filter(pk__in=[row.pk for row in rows]).only("pk").delete()
            raise
        Thread.objects.bulk_update(rows, ["updated_at"])  # A store may have touched them.


def get_backend() -> Backend:
    # Not for a subclass of the default store, which may transform the text and has to be called.
    return ColumnBackend() if type(get_store()) is DjangoConversationStore else StoreBackend()


def after_turn_archived(instance: ArchivedTurn, created: bool, raw: bool, **kwargs: object) -> None:
    if created and not raw and get_backend().keeps_text_in_row:
        index.add(passages(instance.thread_id, ParsedHistory(), [instance]))


def _while_locked(thread_id: str, write: Callable[[Thread], bool]) -> bool:
    with write_transaction():
        thread = read_row(thread_id, text=False, lock=True).thread
        return thread is not None and write(thread)
