"""How a server starts and stops, above all Uvicorn, which does so in other ways than Daphne."""

import asyncio
import subprocess
import sys

import httpx
import pytest
from asgiref.sync import sync_to_async

from conversation_kit.models import Run
from tests.support.agents import call, hold, say, script, wait
from tests.support.http import URL, events_in, turn
from tests.support.servers import DAPHNE, ROOT
from tests.support.sockets import text_of
from tests.support.stored import eventually, stored_messages, words_of

UVICORN = "-m uvicorn --host 127.0.0.1 --port {port} conversation_kit.asgi:application"


async def test_both_transports_and_a_graceful_stop(serve, connect, gate):
    server = await sync_to_async(serve)(command=UVICORN)
    socket = await connect(server=server)
    async with httpx.AsyncClient(headers={"Cookie": socket.cookie}, trust_env=False) as http:
        assert "<conversation-chat" in (await http.get(f"{server.url}/chat/")).text
        response = await http.post(server.url + URL, json=turn("Hi"))
    assert text_of(events_in(response.content)) == text_of(await socket.until()) == "You said: Hi"
    await socket.send({"prompt": script(say("So far"), hold(gate), say("!"))})
    await socket.until("TEXT_MESSAGE_CONTENT")

    server.process.terminate()
    gate.touch()
    assert text_of(await socket.until()) == "!"

    await asyncio.to_thread(server.process.wait, 30)
    assert words_of(await stored_messages())[-1] == "So far!"
    assert await Run.objects.filter(status="finished").acount() == 2


async def test_the_grace_period_with_a_sites_own_router_and_an_open_stream(serve, connect, gate):
    command = UVICORN.replace("conversation_kit.asgi", "tests.support.own_asgi")
    server = await sync_to_async(serve)(command=command, CONVERSATION_KIT_SHUTDOWN_SECONDS=2)
    socket = await connect("short", server=server)
    await socket.send({"prompt": script(say("So far"), hold(gate), say("!"))})
    await socket.until("TEXT_MESSAGE_CONTENT")
    async with (
        httpx.AsyncClient(headers={"Cookie": socket.cookie}, trust_env=False, timeout=30) as http,
        http.stream("POST", server.url + URL, json=turn(script(say("Half"), wait(600)))) as stream,
    ):
        server.process.terminate()
        await asyncio.sleep(0.3)
        gate.touch()

        assert events_in(await stream.aread())[-1]["code"] == "interrupted"

    await asyncio.to_thread(server.process.wait, 30)
    assert words_of(await stored_messages("short"))[-1] == "So far!"


@pytest.mark.parametrize("command", [DAPHNE, UVICORN], ids=["daphne", "uvicorn"])
async def test_a_server_imports_the_agents_as_it_starts_and_freezes_them(serve, connect, command):
    agents = {"broken": "no.such.agent", "default": "tests.support.warmed.agent"}
    server = await sync_to_async(serve)(command=command, CONVERSATION_KIT_AGENTS=agents)
    await eventually(lambda: "The agent is imported." in server.log.read_text())

    socket = await connect(server=server)
    await socket.send({"prompt": script(call("is_walked"))})

    assert (await socket.until("TOOL_CALL_RESULT"))[-1]["content"] == "false"
    await socket.until()


def test_a_server_builds_the_messages_validator_as_it_starts():
    program = """
import django; django.setup()
from conversation_kit.runs.warming import ModelMessagesTypeAdapter as adapter, warm_up
print(adapter.pydantic_complete)
warm_up()
print(adapter.pydantic_complete)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)

    assert printed.split() == ["False", "True"]
