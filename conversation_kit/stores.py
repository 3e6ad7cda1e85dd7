"""Where conversations are kept: opaque text, by thread id."""

from abc import ABC, abstractmethod
from functools import cache

from channels.db import database_sync_to_async
from django.db import IntegrityError, transaction
from django.utils import timezone
from django.utils.module_loading import import_string

from .concurrency.workers import in_database_thread
from .conf import conf
from .db.transactions import kit_connection, write_transaction
from .models import Thread

__all__ = ["ConversationStore", "DjangoConversationStore", "InMemoryConversationStore", "get_store"]


class ConversationStore(ABC):
    """Any object with these three methods is a store; subclassing is optional."""

    @abstractmethod
    async def load(self, thread_id: str) -> str | None:
        """Return the text as it was saved, or ``None`` if there is none yet."""

    @abstractmethod
    async def save(self, thread_id: str, conversation: str) -> None:
        """Replace the text whole."""

    @abstractmethod
    async def delete(self, thread_id: str) -> None:
        """Remove the text. A missing thread is no error."""


class DjangoConversationStore(ConversationStore):
    """Keeps the text in ``Thread.conversation``."""

    async def load(self, thread_id: str) -> str | None:
        texts = Thread.objects.values_list("conversation", flat=True)
        return await in_database_thread(texts.filter(pk=thread_id).first)

    async def save(self, thread_id: str, conversation: str) -> None:
        await in_database_thread(self._save, thread_id, conversation)

    async def delete(self, thread_id: str) -> None:
        # Not on the kit's threads: deleting a row calls the site's store, which may need them.
        await database_sync_to_async(self._delete)(thread_id)

    @staticmethod
    def _save(thread_id: str, conversation: str) -> None:
        if _replace(thread_id, conversation):
            return
        try:
            with transaction.atomic(kit_connection().alias):
                Thread.objects.create(pk=thread_id, conversation=conversation)
        except IntegrityError:  # Another first save won the race.
            if not _replace(thread_id, conversation):
                raise

    @staticmethod
    def _delete(thread_id: str) -> None:
        with write_transaction():
            Thread.objects.filter(pk=thread_id).delete()


def _replace(thread_id: str, conversation: str) -> bool:
    thread = Thread.objects.filter(pk=thread_id)
    return bool(thread.update(conversation=conversation, updated_at=timezone.now()))


class InMemoryConversationStore(ConversationStore):
    """Keeps the text in this process only. For tests."""

    def __init__(self) -> None:
        self._conversations: dict[str, str] = {}

    async def load(self, thread_id: str) -> str | None:
        return self._conversations.get(thread_id)

    async def save(self, thread_id: str, conversation: str) -> None:
        self._conversations[thread_id] = conversation

    async def delete(self, thread_id: str) -> None:
        self._conversations.pop(thread_id, None)


def get_store() -> ConversationStore:
    """Return the site's store, the one named by ``CONVERSATION_KIT_STORE``."""
    return _store_at(conf.STORE)


@cache
def _store_at(path: str) -> ConversationStore:
    target = import_string(path)
    store: ConversationStore = target() if isinstance(target, type) else target
    return store
