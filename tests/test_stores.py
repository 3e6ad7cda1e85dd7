import asyncio
import json

import pytest

from conversation_kit.models import Thread
from conversation_kit.stores import DjangoConversationStore, InMemoryConversationStore
from conversation_kit.testing import check_store


class Bare:
    """Three methods and no base class."""

    def __init__(self):
        self.texts = {}

    async def load(self, thread_id):
        return self.texts.get(thread_id)

    async def save(self, thread_id, conversation):
        self.texts[thread_id] = conversation

    async def delete(self, thread_id):
        self.texts.pop(thread_id, None)


@pytest.mark.parametrize("store", [DjangoConversationStore, InMemoryConversationStore, Bare])
def test_a_store_keeps_the_contract(transactional_db, store):
    check_store(store())

    assert not Thread.objects.exists()


async def test_saving_leaves_the_rest_of_a_thread_alone(user):
    await Thread.objects.acreate(pk="t", owner=user, title="Mine")
    assert await DjangoConversationStore().load("t") is None
    await DjangoConversationStore().save("t", "[]")

    thread = await Thread.objects.aget()
    assert (thread.owner_id, thread.title, thread.conversation) == (user.pk, "Mine", "[]")


class EmptyForMissing(Bare):
    async def load(self, thread_id):
        return self.texts.get(thread_id, "")


class NoneForEmpty(Bare):
    async def load(self, thread_id):
        return self.texts.get(thread_id) or None


class Reformats(Bare):
    async def save(self, thread_id, text):
        self.texts[thread_id] = json.dumps(json.loads(text)) if text.startswith("[") else text


class Latin(Bare):
    async def save(self, thread_id, text):
        self.texts[thread_id] = text.encode("latin-1", "replace").decode("latin-1")


class Truncates(Bare):
    async def save(self, thread_id, text):
        self.texts[thread_id] = text[:65535]


class ChecksThenInserts(Bare):
    async def save(self, thread_id, text):
        new = thread_id not in self.texts
        await asyncio.sleep(0)
        if new and thread_id in self.texts:
            raise KeyError("duplicate key")
        self.texts[thread_id] = text


class IgnoresCase(Bare):
    async def save(self, thread_id, text):
        self.texts[thread_id.lower()] = text


class NeverDeletes(Bare):
    async def delete(self, thread_id):
        pass


@pytest.mark.parametrize(
    ("store", "rule"),
    [
        (EmptyForMissing, "missing thread"),
        (NoneForEmpty, "empty text"),
        (Reformats, "layout of JSON"),
        (Latin, "outside ASCII"),
        (Truncates, "5 MB"),
        (ChecksThenInserts, "twenty first saves"),
        (IgnoresCase, "t and T"),
        (NeverDeletes, "deleted thread"),
    ],
)
def test_the_contract_names_the_rule_that_a_store_breaks(store, rule):
    with pytest.raises(AssertionError, match=rule):
        check_store(store())


def test_deleting_a_missing_thread_must_not_fail():
    class Strict(Bare):
        async def delete(self, thread_id):
            del self.texts[thread_id]

    with pytest.raises(KeyError):
        check_store(Strict())
