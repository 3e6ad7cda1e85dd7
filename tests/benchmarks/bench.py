"""Servers, users and threads for the measures. Each contender gets a process of its own."""

import asyncio
import itertools
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import psutil
from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import connection, connections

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
        "bounded": "tests.benchmarks.model.bounded",
        "flooding": "tests.benchmarks.model.flooding",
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
        self.peers = [PEER] if settings.HAS_PEER else []
        self.users = [Account.objects.create(email=f"{n}@example.com") for n in range(USERS)]
        self.cookies = [session_cookie(user) for user in self.users]
        self._numbers = itertools.count()
        if checkout:
            self._set_up_other(checkout.resolve())

    def _set_up_other(self, checkout):
        """A server that starts in this folder finds that package, and these benchmarks."""
        (folder := self.folder / OTHER).mkdir()
        for source in [checkout / "conversation_kit", checkout / "example_project", ROOT / "tests"]:
            (folder / source.name).symlink_to(source)
        site = _server(self, OTHER, {})
        if site.spawn(["-m", "django", "migrate", "-v", "0"]).wait():
            raise RuntimeError(site.log.read_text())
        for model in [Account, Session]:
            model.objects.using(OTHER).bulk_create(model.objects.all())

    def store(self, threads):
        for alias in ["default", *self.others]:
            Thread.objects.using(alias).bulk_create(threads)

    def size(self, full, quick):
        return quick if self.quick else full

    def new_thread(self):
        return next(self._numbers)

    def stored_threads(self, count, messages, agent="default", since_summary=None):
        numbers = [self.new_thread() for _ in range(count)]
        text = conversation(messages, since_summary)
        self.store(
            [
                Thread(pk=str(n), owner=self.users[n % USERS], agent=agent, conversation=text)
                for n in numbers
            ]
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


@contextmanager
def others_database():
    """The other checkout may have other migrations, so it has a database of its own."""
    name = f"{connection.settings_dict['NAME']}_beside"
    connections.settings[OTHER] = connection.settings_dict | {"NAME": name, "OPTIONS": {}}
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {name}")
    try:
        yield
    finally:
        with connection.cursor() as cursor:
            cursor.execute(f"DROP DATABASE {name} WITH (FORCE)")


def _server(bench, name, overrides):
    overrides = SERVER_SETTINGS | {"INSTALLED_APPS": settings.INSTALLED_APPS} | overrides
    if name == PEER:
        overrides["ROOT_URLCONF"] = "tests.benchmarks.peer_urls"
    log = bench.folder / f"{name}.log"
    log.write_text("")
    is_other = name.startswith(OTHER)
    server = (ColdServer if is_other or not bench.quick else Server)(log, DAPHNE, **overrides)
    if is_other:
        server.folder = bench.folder / OTHER
        own = {"NAME": connections.settings[OTHER]["NAME"]}
        server.settings["DATABASES"] = {"default": server.settings["DATABASES"]["default"] | own}
    return server


class Contender:
    def __init__(self, bench, name, overrides):
        self.bench, self.name = bench, name
        self.server = _server(bench, name, overrides).start()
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
