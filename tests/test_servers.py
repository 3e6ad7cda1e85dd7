"""Under Uvicorn, which starts and stops in other ways than Daphne."""

import asyncio

import httpx
from asgiref.sync import sync_to_async

from conversation_kit.models import Run
from tests.support.agents import hold, say, script, wait
from tests.support.http import URL, events_in, turn
from tests.support.sockets import text_of
from tests.support.stored import stored_messages, words_of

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
