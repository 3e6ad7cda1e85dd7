"""Providers accept a history with posts in it, wherever they fell."""

import json

import pytest

from conversation_kit import chat
from tests.support.sockets import text_of

from . import Call, HttpError, Think


async def test_a_post_as_the_first_message(provider, connect, user):
    await chat.apost("t", "Shipped.", user=user)

    assert text_of(await (await connect()).ask("When?")) == "Hello there"
    assert not provider.refusals


@pytest.mark.parametrize("then", ["approve", "deny", "move on", "approve and fail once"])
async def test_people_talk_while_a_call_waits(provider, connect, staff, then):
    socket = await connect()
    provider.script([Think(), Call("look_up"), Call("refund", {"order": "A-1"})])
    [interrupt] = (await socket.ask("Refund it"))[-1]["outcome"]["interrupts"]
    await chat.atake_over("t", by=staff)
    await socket.ask("Customer speaks")
    await chat.apost("t", "Staff speak", by=staff)
    await socket.until()
    await chat.ahand_back("t")

    entry = {"interruptId": interrupt["id"], "status": "resolved"}
    entry["payload"] = {"approved": then != "deny"}
    if "fail" in then:
        provider.script(HttpError(503))
    frame = {"prompt": "Never mind"} if then == "move on" else {"resume": [entry]}
    await socket.send(frame | {"retry": True})
    await socket.until("RUN_FINISHED")
    await socket.ask("And now?")

    assert not provider.refusals
    for sent in map(json.dumps, provider.requests[1:]):
        assert sent.count("Customer speaks") == sent.count("Staff speak") == 1
        assert sent.index("found ") < sent.index("Customer speaks") < sent.index("Staff speak")
