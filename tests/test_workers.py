"""Sync tools may use the ORM and may block, without harming other chats."""

import asyncio
import subprocess
import sys

import pytest
from django.db import connection, connections
from pydantic_ai import Agent

from tests.accounts.models import Account
from tests.providers import Provider
from tests.support import agents
from tests.support.agents import call, script
from tests.support.servers import ROOT, Server
from tests.support.sockets import text_of
from tests.support.stored import eventually


async def test_thirty_chats_use_the_orm_at_once_and_leave_no_connection(
    connect, use_agent, settings
):
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    agent, used = Agent(agents.model), []

    @agent.tool_plain
    def count():
        used.append(connections["default"])
        return Account.objects.count()

    use_agent(agent)
    sockets = [await connect(f"t{n}") for n in range(30)]
    await asyncio.gather(*(socket.send({"prompt": script(call("count"))}) for socket in sockets))
    answers = [await socket.until(timeout=60) for socket in sockets]

    assert [text_of(frames) for frames in answers] == ["Done."] * 30
    assert len(used) == 30
    assert all(wrapper.connection is None for wrapper in used)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="needs Django's pool")
async def test_thirty_chats_on_a_pool_of_four(serve, connect):
    options = {"pool": {"min_size": 4, "max_size": 4}, "application_name": "pool-of-four"}
    database = {**connection.settings_dict, "TEST": {}, "OPTIONS": options}
    server = serve(DATABASES={"default": database}, CONVERSATION_KIT_RATE_LIMIT=None)
    sockets = [await connect(f"t{n}", server=server) for n in range(30)]
    await asyncio.gather(*(s.send({"prompt": script(call("whoami"))}) for s in sockets))

    for socket in sockets:
        frames = await socket.until("TOOL_CALL_RESULT", timeout=60)
        assert frames[-1]["content"] == "customer@example.com"
        assert text_of(await socket.until(timeout=60)) == "Done."

    def connections_open():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT count(*) FROM pg_stat_activity"
                " WHERE datname = current_database() AND application_name = 'pool-of-four'"
            )
            return cursor.fetchone()[0]

    # Beside the pool, the kit keeps one for its sweeps, and perhaps one to look after the sockets.
    await eventually(lambda: connections_open() <= 4 + 2, 30)


def test_a_forked_child_asks_and_leaves_its_parent_whole(transactional_db):
    agent = {"default": "tests.support.agents.under_test"}
    worker = Server(log=None, CONVERSATION_KIT_AGENTS=agent)
    database = worker.settings["DATABASES"]["default"]
    # No pool survives a fork, so a site that forks has to close its own.
    database["OPTIONS"] = {k: v for k, v in database["OPTIONS"].items() if k != "pool"}
    database["CONN_MAX_AGE"] = None  # So that the kit's threads hold theirs at the fork.
    with Provider("openai-chat", keep_alive=True) as provider:
        result = subprocess.run(
            [sys.executable, "-m", "tests.support.forks"],
            cwd=ROOT,
            env=worker.environment | {"OPENAI_API_KEY": "sk-test", "OPENAI_BASE_URL": provider.url},
            capture_output=True,
            text=True,
            timeout=100,
        )

    assert result.stdout.endswith("child: Hello there\nparent: Hello there\n"), result.stderr
    assert (result.returncode, len(provider.requests)) == (0, 3)
    assert "Traceback" not in result.stderr
