import asyncio
import gc
import os
import shutil
import subprocess
import sys

import pytest
from asgiref.sync import sync_to_async
from django.db import connections, transaction
from django.test import TransactionTestCase

from conversation_kit import runs, stores
from conversation_kit.concurrency import workers
from tests.accounts.models import Account
from tests.support import agents
from tests.support.servers import Server
from tests.support.sockets import LocalSocket, RemoteSocket, session_cookie

os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")

OPTIONAL = ["browser", "services", "node", "install", "real_model"]


def pytest_addoption(parser):
    for marker in OPTIONAL:
        flag = "--" + marker.replace("_", "-")
        parser.addoption(flag, action="store_true", help=f"also run the tests marked {marker}")


def pytest_itemcollected(item):
    # pytest-django blocks the database for any other test.
    has_fixture = {"db", "transactional_db"} & set(item.fixturenames)
    is_a_test_case = item.cls and issubclass(item.cls, TransactionTestCase)
    if has_fixture or is_a_test_case or item.get_closest_marker("django_db"):
        item.add_marker("database")


def pytest_collection_modifyitems(config, items):
    absent = [marker for marker in OPTIONAL if not config.getoption(marker)]
    left_out = [item for item in items if any(map(item.get_closest_marker, absent))]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    # The collector would otherwise walk every imported library, many times a test.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="session")
def _cheap_flush():
    """Django's flush takes longer than most tests: it truncates, and makes permissions anew."""

    def delete_rows(test):
        for connection in map(connections.__getitem__, test.databases):
            tables = set(connection.introspection.django_table_names(include_views=False))
            with (
                connection.constraint_checks_disabled(),
                transaction.atomic(connection.alias),
                connection.cursor() as cursor,
            ):
                for table in sorted(tables - {"auth_permission", "django_content_type"}):
                    cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionTestCase, "_fixture_teardown", delete_rows)
        yield


@pytest.fixture(autouse=True)
def _own_state(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path / "media"
    agents.requests.clear()
    stores._store_at.cache_clear()


@pytest.fixture
def user(transactional_db):
    return Account.objects.create(email="customer@example.com")


@pytest.fixture
def stranger(transactional_db):
    return Account.objects.create(email="stranger@example.com")


@pytest.fixture
def staff(transactional_db):
    return Account.objects.create(email="staff@example.com", is_staff=True, is_superuser=True)


@pytest.fixture
def use_agent(settings, monkeypatch):
    """Make an agent, or an Assistant subclass, the default one."""

    def use(target):
        monkeypatch.setattr(agents, "under_test", target)
        settings.CONVERSATION_KIT_AGENTS = {"default": "tests.support.agents.under_test"}

    return use


@pytest.fixture(params=["DjangoConversationStore", "InMemoryConversationStore"])
def any_store(request, settings):
    """Run a test with the text in the thread's row, and again with it in a custom store."""
    settings.CONVERSATION_KIT_STORE = f"conversation_kit.stores.{request.param}"


@pytest.fixture
def gate(tmp_path):
    """A script waits at ``hold(gate)`` until ``gate.touch()``."""
    return tmp_path / "gate"


@pytest.fixture
def serve(transactional_db, tmp_path):
    """Start real servers. Keyword arguments are their settings."""
    started = []

    def start(**settings):
        started.append(Server(tmp_path / f"server-{len(started)}.log", **settings))
        return started[-1].start()

    yield start
    for server in started:
        server.kill()
        print(server.log.read_text())


@pytest.fixture
async def hub(transactional_db):
    """This test's hub, with its runs settled before the database is emptied."""
    hub = runs.get_hub()
    yield hub
    for runner in list(hub.runners):
        runner.halt(runner.run.Status.STOPPED)
    await asyncio.gather(*(runner.task for runner in hub.runners))
    await hub.close()
    # A cancelled task's query goes on, and could deadlock with emptying the tables.
    shares = workers._threads().database._shares
    while shares._free < workers._threads().database._max_workers:
        await asyncio.sleep(0.01)
    await sync_to_async(connections.close_all)()


@pytest.fixture
async def connect(user, hub):
    """Open a socket, by default as ``user`` to the application in this process."""
    from conversation_kit.asgi import application

    opened = []

    async def connect(
        thread_id="t", *, who=user, query="", headers=(), server=None, join=True, **scope
    ):
        headers = dict(headers)
        if who is not None and "Cookie" not in headers:
            headers["Cookie"] = await sync_to_async(session_cookie)(who)
        path = f"/ws/chat/{thread_id}/" + (f"?{query}" if query else "")
        socket = RemoteSocket() if server else LocalSocket()
        socket.cookie = headers.get("Cookie")
        if server:
            await socket.open(f"ws://127.0.0.1:{server.port}{path}", headers)
        else:
            app = scope.pop("application", application)
            await socket.open(app, path, {"Host": "testserver", **headers}, **scope)
        opened.append(socket)
        if join:
            socket.thread = await socket.receive()
            assert socket.thread["type"] == "thread"
        return socket

    yield connect
    for socket in opened:
        await socket.close()


@pytest.fixture
def new_environment(tmp_path):
    """The variables that activate an empty virtual environment."""
    subprocess.run([sys.executable, "-m", "venv", folder := tmp_path / "venv"], check=True)
    yield {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}", "PIP_NO_COMPILE": "0"}
    shutil.rmtree(folder)
