"""Providers accept a history with posts in it, wherever they fell."""

import json

import pytest

from conversation_kit import chat
from conversation_kit.assistants import Assistant
from tests.support.sockets import text_of

from . import Call, HttpError, Think
from .conftest import shop_agent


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


@pytest.mark.parametrize("own_pause", [False, True])
async def test_a_call_whose_result_comes_late(provider, connect, use_agent, ran, staff, own_pause):
    agent = shop_agent(provider.model(), ran)
    agent.model_settings = {"anthropic_thinking": {"type": "enabled", "budget_tokens": 1024}}
    can_approve = lambda self, user, call: user.is_staff or call.arguments["order"] == "mine"  # noqa: E731
    use_agent(type("Shop", (Assistant,), {"agent": agent, "can_approve": can_approve}))
    socket, provider.default = await connect(), [Think(), "Hello"]
    provider.script([Think(), Call("refund", {"order": "A-1"})])
    [interrupt] = (await socket.ask("Refund it"))[-1]["outcome"]["interrupts"]
    provider.script(*[[Think(), Call("refund", {"order": "mine"})]] * own_pause)
    await socket.send({"prompt": "Meanwhile", "ifBusy": "queue"})
    await socket.until("RUN_FINISHED")

    assert (await chat.aapprove("t", interrupt["id"], by=staff)).text == "Hello"
    assert (await chat.aask("t", "Thanks")).text == "Hello"

    assert not provider.refusals
    assert all("refunded A-1" in json.dumps(request) for request in provider.requests[-2:])
