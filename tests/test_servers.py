"""How a server starts and stops, above all Uvicorn, which does so in other ways than Daphne."""

import asyncio
import subprocess
import sys

import httpx
import pytest
from asgiref.sync import sync_to_async

from conversation_kit.models import Run
from tests.support.agents import hold, say, script
from tests.support.http import URL, events_in, turn
from tests.support.servers import DAPHNE, ROOT, Server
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
    assert await socket.close_code() == 1012  # Uvicorn closes sockets before it tells the kit.
    gate.touch()

    await asyncio.to_thread(server.process.wait, 30)
    assert words_of(await stored_messages())[-1] == "So far!"
    assert await Run.objects.filter(status="finished").acount() == 2


async def test_under_daphne_a_sites_own_router_gets_the_grace_period(serve, connect, gate):
    command = DAPHNE.replace("conversation_kit.asgi", "tests.support.own_asgi")
    server = await sync_to_async(serve)(command=command)
    socket = await connect(server=server)
    await socket.send({"prompt": script(say("So far"), hold(gate), say("!"))})
    await socket.until("TEXT_MESSAGE_CONTENT")

    server.process.terminate()
    while (await socket.ask("Stopping yet?"))[-1]["code"] != "unavailable":
        await asyncio.sleep(0.05)
    gate.touch()

    assert text_of(await socket.until()) == "!"
    assert await asyncio.to_thread(server.process.wait, 30) == 0


async def test_under_uvicorn_the_kit_starts_with_the_first_request_to_a_sites_own_router(serve):
    command = UVICORN.replace("conversation_kit.asgi", "tests.support.own_asgi")
    agents = {"default": "tests.support.warmed.agent"}
    server = await sync_to_async(serve)(command=command, CONVERSATION_KIT_AGENTS=agents)

    async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
        await http.get(f"{server.url}/any-page/")

    await eventually(lambda: "The agent is imported." in server.log.read_text())


@pytest.mark.parametrize("command", [DAPHNE, UVICORN], ids=["daphne", "uvicorn"])
async def test_a_server_imports_the_agents_as_it_starts(serve, command):
    agents = {"broken": "no.such.agent", "default": "tests.support.warmed.agent"}
    server = await sync_to_async(serve)(command=command, CONVERSATION_KIT_AGENTS=agents)
    await eventually(lambda: "The agent is imported." in server.log.read_text())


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


def test_it_runs_where_there_is_no_fork(transactional_db):
    program = """
import os, random, threading, logging, asyncio, concurrent.futures.thread
del os.fork, os.register_at_fork
import django; django.setup()
from conversation_kit import chat
print(chat.ask("t", "Hi").text)
"""
    environment = Server(log=None).environment
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)

    assert printed.strip() == b"You said: Hi"
