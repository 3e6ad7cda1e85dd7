"""The contract that a store has to keep."""

import asyncio
import reprlib
import uuid
from collections.abc import Collection
from contextlib import suppress

from asgiref.sync import async_to_sync

from conversation_kit.stores import ConversationStore

TEXTS = {
    "an empty text": "",
    "a text that is not JSON": ' {"role": "x"\r\n',
    "the layout of JSON": '[ {"b":1.0,  "a":"\\u0000"} ]',
    "a text outside ASCII": "café cafe\u0301 注文 🙂 \u2028",
    "a text of 5 MB": "0123456789" * 500_000,
}


def check_store(store: ConversationStore) -> None:
    """Raise ``AssertionError``, naming the rule, unless the store keeps the contract.

    It uses thread ids of its own, and deletes them afterwards.
    """
    async_to_sync(_check)(store)


async def _check(store: ConversationStore) -> None:
    for rule in (_missing, _unchanged, _racing, _exact_ids):
        # As long as an id can be, and different only at the end.
        stem = uuid.uuid4().hex.ljust(127, "-")
        ids = f"{stem}t", f"{stem}T"
        try:
            await rule(store, *ids)
        finally:
            for thread_id in ids:
                with suppress(Exception):  # The broken rule is the more useful error.
                    await store.delete(thread_id)


async def _missing(store: ConversationStore, thread_id: str, _: str) -> None:
    _expect(await store.load(thread_id), [None], "load a missing thread as None")
    await store.delete(thread_id)
    await store.save(thread_id, "[]")
    await store.delete(thread_id)
    _expect(await store.load(thread_id), [None], "load a deleted thread as None")


async def _unchanged(store: ConversationStore, thread_id: str, _: str) -> None:
    for name, text in [*TEXTS.items(), ("a short text saved over a long one", "[]")]:
        await store.save(thread_id, text)
        _expect(await store.load(thread_id), [text], f"give back {name} unchanged")


async def _racing(store: ConversationStore, thread_id: str, _: str) -> None:
    texts = [f"[{number}]" for number in range(20)]
    saves = (store.save(thread_id, text) for text in texts)
    for error in await asyncio.gather(*saves, return_exceptions=True):
        if isinstance(error, BaseException):
            raise AssertionError("A store must take twenty first saves at once.") from error
    _expect(await store.load(thread_id), texts, "keep one of twenty first saves whole")


async def _exact_ids(store: ConversationStore, lower: str, upper: str) -> None:
    await store.save(lower, "lower")
    await store.save(upper, "upper")
    _expect(await store.load(lower), ["lower"], "tell long ids apart that end in t and T")
    await store.delete(lower)
    _expect(await store.load(upper), ["upper"], "delete only the thread that is named")


def _expect(loaded: object, allowed: Collection[str | None], rule: str) -> None:
    if loaded not in allowed:
        raise AssertionError(f"A store must {rule}, but load() returned {reprlib.repr(loaded)}.")
