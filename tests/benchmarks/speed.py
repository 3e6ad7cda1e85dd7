"""CPU, capacity and latency. Each measure yields lines of the report."""

import asyncio
import time
from contextlib import AsyncExitStack
from functools import partial
from statistics import median, quantiles

from asgiref.sync import sync_to_async
from django.db import connection
from django.urls import reverse

from conversation_kit.models import Thread
from tests.accounts.models import Account
from tests.support.sockets import session_cookie

from .clients import http_client
from .model import conversation

DELAY_LIMIT = 0.25


async def cpu(bench):
    """Server CPU for one answer with its tokens 10 ms apart, 20 at once"""

    async def one_round(tokens, contender):
        async with contender.clients([None] * 20) as clients:
            before = contender.cpu_seconds()
            await ask_all(clients, tokens, pause=0.01, over=0.25)
            return (contender.cpu_seconds() - before) / len(clients)

    kits = [name + frames for name in ["kit", *bench.others] for frames in ["", " with HTML"]]
    names = ["textbook", *kits, "floor", *bench.peers]
    with bench.serve(*names) as contenders:
        for tokens in bench.size([500, 100, 20], [20]):
            for line in await compare(contenders, partial(one_round, tokens), bench.size(15, 1)):
                yield f"{tokens} tokens, {line}"


async def capacity(bench):
    """Streams at 50 tokens a second that one process holds with p99 token delay under 250 ms"""

    async def holds(contender, streams):
        async with contender.clients([None] * streams) as clients:
            answers = await ask_all(clients, bench.size(1000, 10), 0.02, over=bench.size(15, 0.1))
        delays = [delay for answer in answers for delay in answer.delays]
        return quantiles(delays, n=100)[-1] < DELAY_LIMIT

    with bench.serve("textbook", "kit") as contenders:
        held, failed = dict.fromkeys(contenders, 0), {}
        for contender in contenders:
            await contender.warm_up()
        for _ in range(bench.size(6, 1)):  # Double until it fails, then bisect.
            for contender in contenders:
                low, high = held[contender], failed.get(contender)
                streams = (low + high + 1) // 2 if high else low * 2 or bench.size(64, 2)
                (held if await holds(contender, streams) else failed)[contender] = streams
    for contender, streams in held.items():
        ratio = streams / (held[contenders[0]] or 1)
        yield f"{contender.name}: {streams}, {ratio:.2f}× (failed at {failed.get(contender)})"


async def first_token(bench):
    """Time to first token, new thread"""

    async def one_round(contender):
        async with contender.clients([None]) as [client]:
            await settle_down()
            return (await client.ask()).first_token

    names = ["textbook with a commit", "textbook", "kit", *bench.others, *bench.peers]
    with bench.serve(*names) as contenders:
        for line in await compare(contenders, one_round, bench.size(100, 2)):
            yield line


async def long_thread(bench):
    """Time to first token, 1,000 messages, open socket"""
    yield f"the thread: {len(conversation(1000)) / 1e6:.1f} MB"
    with bench.serve("textbook", "kit", *bench.others) as contenders:
        threads = await sync_to_async(bench.stored_threads)(len(contenders), 1000)
        async with AsyncExitStack() as stack:
            clients = {}
            for contender, thread in zip(contenders, threads, strict=True):
                [clients[contender.name]] = await stack.enter_async_context(
                    contender.clients([thread])
                )
            for line in await first_tokens(clients, bench.size(30, 2)):
                yield line


async def summarized(bench):
    """Time to first token, 10,000 messages, on a model with a window of 200,000 tokens"""
    length, store = bench.size(10_000, 1200), sync_to_async(bench.stored_threads)
    [whole], [imported] = await store(1, length), await store(1, length, "bounded")
    # That many messages are 70% of the window. The next summary comes at 80%.
    [full] = await store(1, length, "bounded", since_summary=640)
    with bench.serve("textbook", "kit") as [textbook, kit]:
        await kit.warm_up()
        async with textbook.clients([whole]) as [baseline], kit.clients([imported, full]) as ours:
            seconds = (await ours[0].ask()).first_token
            yield f"kit, the one turn that summarizes it all: {seconds * 1000:.0f} ms"
            names = ["textbook", "kit, after a summary", "kit, shortly before the next"]
            clients = dict(zip(names, [baseline, *ours], strict=True))
            for line in await first_tokens(clients, bench.size(10, 1)):
                yield line


async def window(bench):
    """Time to first token with a history window of 10 turns"""
    lengths = bench.size([1000, 10_000], [100, 1000])
    store = sync_to_async(bench.stored_threads)
    threads = [(await store(1, length, "windowed"))[0] for length in lengths]
    with bench.serve("kit") as [kit]:
        async with kit.clients(threads) as clients:
            named = {f"{n:,} messages": client for n, client in zip(lengths, clients, strict=True)}
            for line in await first_tokens(named, bench.size(20, 2)):
                yield line


async def lists(bench):
    """The first page of a list, when one user owns every thread"""
    owner = await Account.objects.acreate(
        email="staff@example.com", is_staff=True, is_superuser=True
    )
    cookie = await sync_to_async(session_cookie)(owner)
    pages = {
        "sidebar": reverse("conversation_kit:threads"),
        "admin": reverse("admin:conversation_kit_thread_changelist"),
    }
    samples = {page: {} for page in pages}
    with bench.serve("kit") as [kit]:
        async with http_client(cookie) as http:
            for count in bench.size([10_000, 100_000], [100, 1000]):
                await sync_to_async(fill_up)(owner, count)
                for page, path in pages.items():
                    samples[page][f"{page}, {count:,} threads"] = [
                        await _seconds_to_get(http, kit.server.url + path)
                        for _ in range(bench.size(40, 2))
                    ][1:]
    for page in pages:
        for line in report(samples[page]):
            yield line


def fill_up(owner, count):
    Thread.objects.exclude(owner=owner).update(owner=owner)
    text = conversation(2)
    threads = (
        Thread(pk=f"listed-{n}", owner=owner, title=f"Order {n}", conversation=text)
        for n in range(Thread.objects.count(), count)
    )
    Thread.objects.bulk_create(threads, batch_size=2000)
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")  # As autovacuum would have, on a site that grew slowly.


async def _seconds_to_get(http, url):
    start = time.monotonic()
    (await http.get(url)).raise_for_status()
    return time.monotonic() - start


async def ask_all(clients, count, pause, over):
    """Ask on every client, with the starts spread evenly over some seconds."""

    async def ask(number, client):
        await asyncio.sleep(over * number / len(clients))
        return await client.ask(count, pause)

    return await asyncio.gather(*(ask(*numbered) for numbered in enumerate(clients)))


async def settle_down():
    """Let the servers finish what the last step left them, as a user's typing would."""
    await asyncio.sleep(0.02)


async def first_tokens(clients, times):
    async def one_round(client):
        await settle_down()
        return (await client.ask()).first_token

    for client in clients.values():
        await client.ask()
    return await alternate({name: partial(one_round, c) for name, c in clients.items()}, times)


async def compare(contenders, one_round, times):
    for contender in contenders:
        await contender.warm_up()
    return await alternate({c.name: partial(one_round, c) for c in contenders}, times)


async def alternate(rounds, times):
    """Take turns, so that a busy moment on the machine falls on all alike."""
    samples = {name: [] for name in rounds}
    for _ in range(times):
        for name, one_round in rounds.items():
            samples[name].append(await one_round())
    return report(samples)


def report(samples):
    """Give each median, its ratio to the first one, and the range."""
    baseline = median(next(iter(samples.values())))
    return [
        f"{name}: {median(values) * 1000:.1f} ms, {median(values) / baseline:.2f}×"
        f" ({min(values) * 1000:.1f} to {max(values) * 1000:.1f})"
        for name, values in samples.items()
    ]
