"""What a tool did stays on the record, whatever id its call had and whenever Stop came."""

import asyncio
import threading

import pytest
from pydantic_ai import Agent, ModelHTTPError, Tool, ToolAnnotations
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from conversation_kit.models import Run
from conversation_kit.runs import retries
from tests.support import agents
from tests.support.agents import call, script
from tests.support.crashes import crash
from tests.support.sockets import text_of
from tests.support.stored import eventually, is_idle, parts_of, stored_messages

DESTRUCTIVE = ToolAnnotations(destructive=True)


@pytest.fixture
def reuses_ids(use_agent):
    """A model that calls each tool whose result it has not seen, always under one id."""
    ran, before_answer = [], []

    async def model(messages, info):
        seen = [part.tool_name for part in parts_of(messages, "tool-return")]
        if name := next((name for name in ["wipe", "look"] if name not in seen), None):
            yield {0: DeltaToolCall(name, "{}", tool_call_id="call_0")}
        else:
            yield "All"
        if before_answer and name == before_answer[0][0]:
            await before_answer.pop()[1]()
        if not name:
            yield " done"

    agent = Agent(FunctionModel(stream_function=model))
    agent.tool_plain(name="wipe", annotations=DESTRUCTIVE)(lambda: ran.append("wipe") or "wiped")
    agent.tool_plain(name="look")(lambda: ran.append("look") or "looked")
    use_agent(agent)
    return ran, before_answer


@pytest.mark.parametrize("ending", ["finished", "crashed"])
async def test_a_destructive_call_runs_once_although_its_id_is_reused(
    connect, hub, reuses_ids, ending
):
    (ran, before_answer), socket = reuses_ids, await connect()
    if ending == "crashed":
        before_answer.append((None, asyncio.Future))
    await socket.send({"prompt": "Wipe it"})
    await socket.until("TEXT_MESSAGE_CONTENT")
    if ending == "crashed":
        await crash(hub)
    await eventually(is_idle)

    for _ in range(2):
        tab = await connect()
        assert "All done" in text_of(await tab.ask("", replace=tab.thread["messages"][0]["id"]))

    assert ran.count("wipe") == 1 and ran.count("look") == (2 if ending == "crashed" else 3)


async def test_a_call_that_never_began_is_not_taken_for_an_earlier_one(
    connect, reuses_ids, monkeypatch
):
    async def fail():
        raise ModelHTTPError(503, "scripted")

    monkeypatch.setattr(retries, "BACKOFF_SECONDS", 0)
    (ran, before_answer), socket = reuses_ids, await connect()
    before_answer.append(("look", fail))

    assert (await socket.ask("Wipe it", retry=True))[-1]["willRetry"]

    assert text_of(await socket.until()) == "All done"
    assert ran == ["wipe", "look"]


@pytest.mark.parametrize("calls", [1, 2])
async def test_a_stop_waits_for_the_result_of_an_approved_call(connect, hub, use_agent, calls):
    begun, may_end = [], [threading.Event() for _ in range(calls)]

    def refund(number: int) -> str:
        begun.append(number)
        assert may_end[number].wait(25)
        return f"refunded {number}"

    use_agent(Agent(agents.model, tools=[Tool(refund, requires_approval=True)]))
    socket = await connect()
    frames = await socket.ask(script(*(call("refund", number=n) for n in range(calls))))
    answers = [
        {"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}
        for asked in frames[-1]["outcome"]["interrupts"]
    ]
    await socket.send({"resume": answers})
    await eventually(lambda: len(begun) == calls)

    await socket.send({"type": "stop"})
    await socket.send({"type": "ping"})
    await socket.until("pong")
    for event in may_end:
        await asyncio.sleep(0.2)
        event.set()

    assert (await socket.until())[-1]["outcome"] == {"type": "cancelled"}
    assert len(agents.requests) == 1 and (await Run.objects.alatest("pk")).status == "stopped"
    await socket.ask("And?")
    for messages in [await stored_messages(), agents.requests[-1]]:
        results = [part.content for part in parts_of(messages, "tool-return")]
        assert results == [f"refunded {n}" for n in range(calls)]
