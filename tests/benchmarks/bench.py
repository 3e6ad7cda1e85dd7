"""Servers, users and threads for the measures. Each contender gets a process of its own."""

import asyncio
import itertools
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import psutil
from django.conf import settings

from conversation_kit.models import Thread
from tests.accounts.models import Account
from tests.support.servers import ROOT, Server
from tests.support.sockets import session_cookie

from .clients import EventStreamClient, SocketClient
from .model import conversation

DAPHNE = "-m daphne -v 0 -b 127.0.0.1 -p {port} tests.benchmarks.asgi:application"
PEER = "django-ag-ui"
OTHER = "other checkout"
PATHS = {
    OTHER: "/ws/chat/{}/",
    f"{OTHER} with HTML": "/ws/chat/{}/?html=1",
    "kit": "/ws/chat/{}/",
    "kit with HTML": "/ws/chat/{}/?html=1",
    "textbook": "/ws/textbook/{}/",
    "textbook with a commit": "/ws/commit/{}/",
    "floor": "/ws/floor/{}/",
    PEER: "/agent/#{}",
}
USERS = 100
SERVER_SETTINGS = {
    "DEBUG": False,
    "CONVERSATION_KIT_AGENTS": {
        "default": "tests.benchmarks.model.agent",
        "windowed": "tests.benchmarks.model.Windowed",
    },
    # Every limit is still checked.
    "CONVERSATION_KIT_RATE_LIMIT": 10_000,
    "CONVERSATION_KIT_MAX_LIVE_RUNS": 100,
}


class ColdServer(Server):
    """Started as in production. A forked one has other figures for memory and garbage."""

    folder = ROOT

    def spawn(self, arguments):
        with self.log.open("a") as log:
            return subprocess.Popen(
                [sys.executable, *arguments],
                cwd=self.folder,
                env=self.environment,
                stdout=log,
                stderr=log,
            )


class Bench:
    def __init__(self, folder, quick, checkout=None, only=""):
        self.folder, self.quick, self.only = folder, quick, only
        self.others = [OTHER] if checkout else []
        if checkout:  # A server that starts here finds that package, and these benchmarks.
            (folder / OTHER).mkdir()
            (folder / OTHER / "conversation_kit").symlink_to(
                checkout.resolve() / "conversation_kit"
            )
            (folder / OTHER / "example_project").symlink_to(checkout.resolve() / "example_project")
            (folder / OTHER / "tests").symlink_to(ROOT / "tests")
        self.peers = [PEER] if settings.HAS_PEER else []
        self.users = [Account.objects.create(email=f"{n}@example.com") for n in range(USERS)]
        self.cookies = [session_cookie(user) for user in self.users]
        self._numbers = itertools.count()

    def size(self, full, quick):
        return quick if self.quick else full

    def new_thread(self):
        return next(self._numbers)

    def stored_threads(self, count, messages, agent="default"):
        numbers, text = [self.new_thread() for _ in range(count)], conversation(messages)
        Thread.objects.bulk_create(
            Thread(pk=str(n), owner=self.users[n % USERS], agent=agent, conversation=text)
            for n in numbers
        )
        return numbers

    @contextmanager
    def serve(self, *names, **overrides):
        contenders = []
        try:
            for name in names:
                contenders.append(Contender(self, name, overrides))
            yield contenders
        finally:
            for contender in contenders:
                contender.server.kill()
                print(contender.server.log.read_text(), end="")


class Contender:
    def __init__(self, bench, name, overrides):
        self.bench, self.name = bench, name
        overrides = SERVER_SETTINGS | {"INSTALLED_APPS": settings.INSTALLED_APPS} | overrides
        if name == PEER:
            overrides["ROOT_URLCONF"] = "tests.benchmarks.peer_urls"
        log = bench.folder / f"{name}.log"
        log.write_text("")
        is_cold = name.startswith(OTHER) or not bench.quick
        self.server = (ColdServer if is_cold else Server)(log, DAPHNE, **overrides)
        if name.startswith(OTHER):
            self.server.folder = bench.folder / OTHER
        self.server.start()
        self.process = psutil.Process(self.server.process.pid)

    def cpu_seconds(self):
        times = self.process.cpu_times()
        return times.user + times.system

    def megabytes(self):
        return self.process.memory_info().rss / 1e6

    async def open(self, thread=None, html=False):
        thread = self.bench.new_thread() if thread is None else thread
        client = EventStreamClient() if self.name == PEER else SocketClient()
        path = PATHS["kit with HTML" if html else self.name].format(thread)
        url = f"127.0.0.1:{self.server.port}{path}"
        return await client.open(url, self.bench.cookies[thread % USERS])

    @asynccontextmanager
    async def clients(self, threads, html=False):
        """Open a client on each thread, or on a new one for each ``None``."""
        opened = []
        try:
            for start in range(0, len(threads), 20):
                some = threads[start : start + 20]
                opened += await asyncio.gather(*(self.open(thread, html) for thread in some))
            yield opened
        finally:
            await asyncio.gather(*(client.close() for client in opened))

    async def warm_up(self):
        async with self.clients([None] * 20) as clients:
            await asyncio.gather(*(client.ask(20, 0.01) for client in clients))
