"""The main job, on a real Daphne process."""

import asyncio
from contextlib import closing

from conversation_kit.models import Thread
from tests.support.agents import hold, say, script, wait
from tests.support.sockets import text_of
from tests.support.stored import eventually, stored_messages, words_of


async def test_send_restart_send_is_one_thread(serve, connect):
    server = serve()
    await (await connect(server=server)).ask("one")
    server.restart()
    socket = await connect(server=server)

    assert [message["content"] for message in socket.thread["messages"]] == ["one", "You said: one"]
    assert text_of(await socket.ask("two")) == "You said: two"
    assert words_of(await stored_messages()) == ["one", "You said: one", "two", "You said: two"]
    assert await Thread.objects.acount() == 1


async def test_a_crash_mid_answer_keeps_the_question_and_the_checkpoint(serve, connect):
    server = serve(CONVERSATION_KIT_LEASE_SECONDS=3)
    socket = await connect(server=server)
    prompt = script(say("Half"), wait(60))
    await socket.send({"prompt": prompt})
    await eventually(Thread.objects.filter(runs__checkpoint__contains="Half").exists)
    server.restart()
    socket = await connect(server=server)
    if not socket.thread["messages"]:  # The lease has not lapsed yet.
        assert (await socket.until())[-1]["code"] == "interrupted"

    assert words_of(await stored_messages()) == [prompt, "Half"]
    assert text_of(await socket.ask("again")) == "You said: again"


async def test_a_view_that_begins_in_the_grace_period_does_not_keep_the_process_alive(
    serve, connect, gate
):
    server = serve(ROOT_URLCONF="tests.support.slow_view")
    socket = await connect(server=server)
    await socket.send({"prompt": script(say("Half"), hold(gate))})
    await socket.until("TEXT_MESSAGE_CONTENT")
    server.process.terminate()
    while (await socket.ask("Stopping yet?"))[-1]["code"] != "unavailable":
        await asyncio.sleep(0.05)

    _, request = await asyncio.open_connection("127.0.0.1", server.port)
    with closing(request):
        request.write(b"GET /slow HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        await eventually(lambda: "The view is waiting" in server.log.read_text())
        gate.touch()

        assert await asyncio.to_thread(server.process.wait, 30) == 0
