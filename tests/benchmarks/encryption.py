"""What ``CONVERSATION_KIT_ENCRYPTION_KEYS`` costs."""

import time
from contextlib import AsyncExitStack
from functools import partial

from asgiref.sync import sync_to_async
from cryptography.fernet import Fernet
from django.test import override_settings

from conversation_kit.db.expressions import ByteLength
from conversation_kit.models import Thread
from conversation_kit.search.finding import Search

from .speed import alternate, first_tokens

SETTINGS = {
    "plain": {"CONVERSATION_KIT_ENCRYPTION_KEYS": []},
    "encrypted": {"CONVERSATION_KIT_ENCRYPTION_KEYS": [Fernet.generate_key().decode()]},
}


async def encryption(bench):
    """A turn at 100 and 10,000 messages with a window, and a search, without keys and with"""
    async with AsyncExitStack() as stack:
        kits = {}
        for name, settings in SETTINGS.items():
            [kits[name]] = stack.enter_context(bench.serve("kit", **settings))
            await kits[name].warm_up()
        for length in bench.size([100, 10_000], [10]):
            async for line in _turns(bench, kits, length):
                yield f"{length:,} messages, {line}"
    count, searches = bench.size(1000, 10), {}
    for name, settings in SETTINGS.items():
        with override_settings(**settings):
            ids = await sync_to_async(bench.stored_threads)(count, 10)
        await (search := partial(sync_to_async(_search), ids, settings))()  # It makes the passages.
        searches[name] = search
    for line in await alternate(searches, bench.size(5, 1)):
        yield f"search in {count:,} threads of 10 messages, {line}"


async def _turns(bench, kits, length):
    async def cpu_of_a_turn(name):
        before = kits[name].cpu_seconds()
        for _ in range(turns := bench.size(5, 1)):
            await clients[name].ask(20, 0.01)
        return (kits[name].cpu_seconds() - before) / turns

    ids = await sync_to_async(bench.stored_threads)(len(kits), length, "windowed")
    threads, clients = dict(zip(kits, ids, strict=True)), {}
    async with AsyncExitStack() as stack:
        for name, kit in kits.items():  # The first turn encrypts the thread.
            [clients[name]] = await stack.enter_async_context(kit.clients([threads[name]]))
        for line in await first_tokens(clients, bench.size(5, 1)):
            yield f"first token, {line}"
        rounds = {name: partial(cpu_of_a_turn, name) for name in kits}
        for line in await alternate(rounds, bench.size(3, 1)):
            yield f"CPU of a turn, {line}"
    for name, pk in threads.items():
        size = Thread.objects.values_list(ByteLength("conversation"), flat=True)
        yield f"size, {name}: {await size.aget(pk=pk) / 1e6:.2f} MB"


def _search(ids, settings):
    with override_settings(**settings):
        started = time.monotonic()
        search = Search(Thread.objects.filter(pk__in=ids), ["parcel"])
        search.in_conversations(staff=False)
        if search.found().count() != len(ids):
            raise RuntimeError("The search missed some threads.")
        return time.monotonic() - started
