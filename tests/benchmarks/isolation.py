"""One user chats and presses Stop, while others do the worst that the limits allow."""

import asyncio
import io
import json
import time
from functools import partial
from itertools import pairwise

from asgiref.sync import sync_to_async
from django.db import connection
from PIL import Image
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    TextPart,
    UserPromptPart,
)

from conversation_kit.conf import conf
from conversation_kit.models import Thread

from .bench import USERS
from .clients import http_client
from .model import conversation, prompt_for

HERE = "tests.benchmarks.neighbours"
SETTINGS = {
    "ROOT_URLCONF": HERE,
    "CONVERSATION_KIT_AUTHENTICATE": f"{HERE}.authenticate",
    "CONVERSATION_KIT_AGENTS": {
        "default": f"{HERE}.Hooked",
        "bounded": "tests.benchmarks.model.bounded",
        "windowed": "tests.benchmarks.model.Windowed",
        "tools": f"{HERE}.with_tools",
    },
    "CONVERSATION_KIT_MAX_LIVE_RUNS": 10,
}
POOL = {"pool": {"max_size": 20}}
MESSAGES_PER_MB = 720
CSRF_TOKEN = "x" * 32


async def isolation(bench):
    """The longest silence, Stop and first token that a user sees beside a demanding neighbour"""
    database = connection.settings_dict | {"OPTIONS": POOL}
    settings = SETTINGS | {"DATABASES": {"default": database}, "MEDIA_ROOT": str(bench.folder)}
    await http_client("").aclose()  # The first one imports for so long that the listener is deaf.
    for name in ["kit", *bench.others]:
        with bench.serve(name, **settings) as [server]:
            await server.warm_up()
            for about, prepare in NEIGHBOURS.items():
                if bench.only in about:
                    neighbour = await sync_to_async(prepare)(bench, server)
                    yield f"{name}, {about}: {await _beside(server, neighbour)}"


async def _beside(server, neighbour):
    """Two chats of one user: one streams throughout, and one keeps asking and stopping."""
    async with server.clients([_thread_of(server, 99) for _ in "ab"]) as [listener, stopper]:
        arrivals, firsts, stops = [], [], []

        async def listen():
            async for _ in listener.frames(prompt_for(100_000, 0.02)):
                arrivals.append(time.monotonic())

        async def ask_and_stop():
            sent, stopped = time.monotonic(), None
            async for frame in stopper.frames(prompt_for(100_000, 0.02)):
                if frame["type"] == "TEXT_MESSAGE_CONTENT" and not stopped:
                    firsts.append(time.monotonic() - sent)
                    await asyncio.sleep(0.1)
                    await stopper.stop()
                    stopped = time.monotonic()
            assert frame.get("outcome") == {"type": "cancelled"}, frame
            stops.append(time.monotonic() - stopped)

        listening = asyncio.create_task(listen())
        await ask_and_stop()
        del arrivals[:-1], firsts[:], stops[:]
        disturbing = asyncio.create_task(neighbour())
        while not disturbing.done():
            await ask_and_stop()
        disturbing.result()
        await listener.stop()
        await listening
    silence = max(later - earlier for earlier, later in pairwise(arrivals))
    longest = {"silence": silence, "Stop": max(stops), "first token": max(firsts)}
    return ", ".join(f"{name} {seconds * 1000:.0f} ms" for name, seconds in longest.items())


def _thread_of(server, user, text=None, agent="default"):
    """A new thread's number, which says whose it is."""
    while (number := server.bench.new_thread()) % USERS != user:
        pass
    if text:
        owner = server.bench.users[user]
        server.bench.store([Thread(pk=str(number), owner=owner, agent=agent, conversation=text)])
    return number


def nobody(bench, server):
    return partial(asyncio.sleep, bench.size(5, 0.1))


def tools(owners, bench, server):
    threads = [_thread_of(server, n % owners, "[]", "tools") for n in range(bench.size(10, 2))]
    prompt = json.dumps({"seconds": bench.size(4, 0.2)})

    async def ask(client):
        async for _ in client.frames(prompt):
            pass

    async def act():
        async with server.clients(threads) as clients:
            asking = asyncio.gather(*map(ask, clients))
            await asyncio.wait([asking], timeout=bench.size(6, 0.2))
            await asyncio.gather(*(client.stop() for client in clients), asking)
        await asyncio.sleep(bench.size(4, 0))

    return act


def views(bench, server):
    async def act():
        async with http_client(bench.cookies[0]) as http:
            url = f"{server.server.url}/slow/{bench.size(3, 0)}"
            for response in await asyncio.gather(*(http.get(url) for _ in range(24))):
                response.raise_for_status()

    return act


def long_thread(megabytes, agent, bench, server, tabs=1):
    text = conversation(bench.size(round(megabytes * MESSAGES_PER_MB), 20))
    assert len(text) < conf.MAX_THREAD_BYTES
    return partial(_open_and_ask, server, _thread_of(server, 0, text, agent), bench.size(tabs, 1))


def code(bench, server):
    messages = []
    for block in range(10):
        lines = (f"def f{block}_{n}(x): return x + {n}" for n in range(bench.size(3000, 10)))
        answer = TextPart("```python\n" + "\n".join(lines) + "\n```")
        messages += [ModelRequest([UserPromptPart("Code")]), ModelResponse([answer])]
    text = ModelMessagesTypeAdapter.dump_json(messages).decode()
    return partial(_open_and_ask, server, _thread_of(server, 0, text), 6)


async def _open_and_ask(server, thread, tabs):
    async with server.clients([thread] * tabs, html=True) as clients:
        await clients[0].ask(20, 0.01)
        await clients[0].ask(20, 0.01)


def seed(count, bench, server):
    messages = [
        {"id": str(n), "role": ["user", "assistant"][n % 2], "content": f"Message {n}"}
        for n in range(bench.size(count, 10))
    ]
    last = {"id": "last", "role": "user", "content": prompt_for(1, 0)}
    thread = _thread_of(server, 0)
    frame = json.dumps({"threadId": str(thread), "runId": "seeded", "messages": [*messages, last]})
    assert len(frame) <= conf.MAX_REQUEST_BYTES

    async def act():
        async with server.clients([thread]) as [client]:
            async for _ in client.exchange(frame):
                pass

    return act


def upload(bench, server):
    photo = io.BytesIO()
    Image.effect_noise((bench.size(5600, 10),) * 2, 60).save(photo, "JPEG", quality=92)
    headers = {"X-CSRFToken": CSRF_TOKEN, "Content-Type": "application/octet-stream"}

    async def act():
        async with http_client(f"{bench.cookies[0]}; csrftoken={CSRF_TOKEN}") as http:
            url = f"{server.server.url}/chat/attachments/?name=photo.jpg"
            (await http.post(url, content=photo.getvalue(), headers=headers)).raise_for_status()

    return act


NEIGHBOURS = {
    "nobody": nobody,
    "10 runs of 24 slow tools": partial(tools, 1),
    "the same from 10 users": partial(tools, 10),
    "24 slow views that empty the pool": views,
    "a thread of 10,000 messages": partial(long_thread, 10_000 / MESSAGES_PER_MB, "bounded"),
    "a 10 MB thread with a window": partial(long_thread, 10, "windowed"),
    "a 32 MB thread": partial(long_thread, 32, "bounded"),
    "a 32 MB thread with a window": partial(long_thread, 32, "windowed"),
    "50 tabs on a 10 MB thread with a window": partial(long_thread, 10, "windowed", tabs=50),
    "6 tabs on 30,000 lines of code": code,
    "a seed of 2,000 messages": partial(seed, 2000),
    "a seed of 8,000 messages": partial(seed, 8000),
    "a seed of 1 MB": partial(seed, 15_500),
    "a 24 MB upload": upload,
}
