"""Two Daphne processes that serve one site."""

import asyncio
import atexit
import http.client
import json
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

from django.conf import settings as django_settings

from tests.support.servers import DAPHNE, Server
from tests.support.sockets import RemoteSocket

from .services import Postgres, Redis, Replica

LEASE_SECONDS = 3
LAYERS = {
    "pubsub": "channels_redis.pubsub.RedisPubSubChannelLayer",
    "core": "channels_redis.core.RedisChannelLayer",
    "lossy-pubsub": "tests.faults.site.backends.lossy_pubsub",
    "lossy-core": "tests.faults.site.backends.lossy_core",
    "none": None,
}
STORES = {
    "column": "conversation_kit.stores.DjangoConversationStore",
    "files": "tests.faults.site.backends.FileStore",
}
COMMAND = DAPHNE.replace("conversation_kit.asgi", "tests.faults.site.asgi")


class Unreachable(Exception):
    """The server is down, or its database is."""


class Cluster:
    """A context manager that starts the servers, their PostgreSQL and their Redis.

    With a ``lag``, a router sends reads of the kit's tables to a replica that many seconds behind.
    """

    redis = None

    def __init__(self, directory, *, layer, store="column", lag=0, without=(), **settings):
        self.directory, self.layer, self.lag = directory, layer, lag
        self.settings = {
            "DEBUG": False,
            "ROOT_URLCONF": "tests.faults.site.urls",
            "CHANNEL_LAYERS": {},
            "CONVERSATION_KIT_STORE": STORES[store],
            "CONVERSATION_KIT_RATE_LIMIT": None,
            "CONVERSATION_KIT_LEASE_SECONDS": LEASE_SECONDS,
            "FAULTS_DIRECTORY": str(directory),
            "FAULTS_WITHOUT": list(without),
            **settings,
        }

    def __enter__(self):
        with ExitStack() as stack:
            self.postgres = Postgres(self.directory / "db.log", _migrated())
            stack.enter_context(closing(self.postgres)).start()
            self.settings["DATABASES"] = {"default": self.postgres.settings}
            if backend := LAYERS[self.layer]:
                self.redis = stack.enter_context(closing(Redis(self.directory / "redis.log")))
                self.redis.start()
                host = {"address": self.redis.url, "socket_timeout": 10, "max_connections": 200}
                layer = {"BACKEND": backend, "CONFIG": {"hosts": [host]}}
                self.settings["CHANNEL_LAYERS"] = {"default": layer}
            self.servers = self.a, self.b = [
                Server(self.directory / f"{name}.log", COMMAND, **self.settings) for name in "ab"
            ]
            if self.lag:
                self._add_replica(stack)
            for server in self.servers:
                stack.callback(lambda s=server: hasattr(s, "process") and s.kill())
            with ThreadPoolExecutor() as pool:
                list(pool.map(Server.start, self.servers))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def _add_replica(self, stack):
        replica = Replica(self.directory / "replica.log", self.postgres, self.lag)
        stack.enter_context(closing(replica)).start()
        for server in self.servers:
            server.settings["DATABASES"]["replica"] = replica.settings
            server.settings["DATABASE_ROUTERS"] = ["tests.support.routers.Replicated"]

    async def call(self, path, server=None):
        """Call one of the views in ``site.urls``, by default on any server that answers."""
        for candidate in [server] if server else self.servers[::-1]:
            try:
                return await asyncio.to_thread(_fetch, candidate.port, path)
            except (OSError, http.client.HTTPException):
                continue
        raise Unreachable(path)

    async def sign_in(self, name):
        session = (await self.call(f"sign-in/{name}"))["session"]
        return f"{django_settings.SESSION_COOKIE_NAME}={session}"


@cache
def _migrated():
    """A stopped database with the site's tables, for every cluster to copy."""
    folder = Path(tempfile.mkdtemp(prefix="conversation-kit-"))
    atexit.register(shutil.rmtree, folder)
    postgres = Postgres(folder / "db.log")
    atexit.register(postgres.close)
    postgres.start()
    site = Server(folder / "migrate.log", DATABASES={"default": postgres.settings})
    if site.spawn(["-m", "django", "migrate", "-v", "0"]).wait():
        raise RuntimeError(site.log.read_text())
    postgres.stop()
    return postgres


async def open_socket(server, thread_id, cookie):
    socket = RemoteSocket()
    await socket.open(f"ws://127.0.0.1:{server.port}/ws/chat/{thread_id}/", {"Cookie": cookie})
    return socket


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def _fetch(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        connection.request("GET", f"/{path}")
        response = connection.getresponse()
        if response.status != 200:
            raise http.client.HTTPException(response.status)
        return json.load(response)
