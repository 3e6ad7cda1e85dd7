"""What a page sends with a prompt: its context, its tools, and a wish to be answered at once."""

import pytest
from pydantic_ai import Agent, RunContext

from conversation_kit import chat
from conversation_kit.assistants import Assistant
from conversation_kit.models import Approval, PendingWork
from conversation_kit.runs.deadlines import NO_RESULT
from tests.support import agents
from tests.support.agents import call, hiccup, hold, say, script
from tests.support.stored import eventually, is_idle, stored_messages, words_of

agent = Agent(agents.model, deps_type=dict)


@agent.tool(requires_approval=True)
def close(ctx: RunContext[dict]) -> str:
    return f"closed {ctx.deps.get('deal')}"


@agent.tool
def look(ctx: RunContext[dict]) -> str:
    return f"saw {ctx.deps.get('deal')}"


class Seller(Assistant):
    agent = agent
    accept_client_context = accept_client_tools = True

    def get_deps(self, request):
        return {item.description: item.value for item in request.context}

    def can_approve(self, user, call):
        return user.is_staff


@pytest.fixture(autouse=True)
def _seller(use_agent):
    use_agent(Seller)


def on_deal(number):
    return {"context": [{"description": "deal", "value": str(number)}]}


def offering(timeout):
    return {"tools": [{"name": "go", "description": "", "metadata": {"timeout": timeout}}]}


async def results():
    await eventually(is_idle)
    parts = (part for message in await stored_messages() for part in message.parts)
    return [(p.outcome, p.content) for p in parts if p.part_kind == "tool-return"]


async def test_a_prompt_keeps_its_context_to_the_end(connect, staff, gate, tmp_path):
    socket, waits = await connect(), {"ifBusy": "queue", "retry": True}
    await socket.send({"prompt": script(hold(gate), say("First")), **on_deal(1)})
    prompt = script(hiccup(tmp_path / "tally"), call("look"))
    await socket.send({"prompt": prompt, **waits, **on_deal(2)})
    await socket.until("queued")
    gate.touch()
    assert await results() == [("success", "saw 2")]

    socket = await connect()
    question = [m["id"] for m in socket.thread["messages"] if m["role"] == "user"][-1]
    await socket.send({"replace": question})
    await socket.until()
    assert await results() == [("success", "saw 2")]

    await socket.ask(script(call("close")), **on_deal(3))
    await socket.ask("Meanwhile", **waits, **on_deal(4))
    await chat.aapprove("t", str((await Approval.objects.aget()).key), by=staff)
    assert (await results())[-1] == ("success", "closed 3")

    socket = await connect()
    await socket.ask(script(call("look")))
    await socket.ask(script(call("look")), contextOf=socket.thread["messages"][0]["id"])
    assert (await results())[-2:] == [("success", "saw None"), ("success", "saw 1")]


async def test_a_result_or_an_error_meets_the_deadline(connect):
    socket = await connect()
    paused = (await socket.ask(script(call("go"), call("go")), **offering(60)))[-1]
    first, second = paused["outcome"]["pendingToolCallIds"]

    answers = [{"toolCallId": first, "content": "there"}, {"toolCallId": second, "error": "no"}]
    await socket.send({"results": answers})
    await socket.until()

    assert not await PendingWork.objects.aexists()
    assert await results() == [("success", "there"), ("failed", "no")]


async def test_a_deadline_leaves_an_approval_of_the_same_step_open(connect, staff):
    await (await connect()).ask(script(call("go"), call("close")), **offering(0), **on_deal(5))
    await eventually(is_idle)

    asked = await Approval.objects.aget(decision=Approval.Decision.OPEN)
    await chat.aapprove("t", str(asked.key), by=staff)

    assert sorted(await results()) == [("failed", NO_RESULT), ("success", "closed 5")]


async def test_the_model_is_told_of_a_tab_that_is_gone(connect):
    socket = await connect()
    await socket.ask(script(call("go"), call("look"), say("Sorry")), **offering(1), **on_deal(7))
    await socket.send({"prompt": "Next", "ifBusy": "queue"})
    await socket.until("queued", "RUN_STARTED")
    await socket.close()

    [(outcome, told)] = [result for result in await results() if result[1] != "saw 7"]
    assert outcome == "failed" and "may or may not have taken effect" in told
    assert words_of(await stored_messages())[-3:] == ["Sorry", "Next", "You said: Next"]


async def test_send_now_stops_the_answer_only_for_a_prompt_that_waits(connect, gate):
    socket = await connect()
    await socket.send({"prompt": (first := script(say("First"), hold(gate)))})
    await socket.until("TEXT_MESSAGE_CONTENT")
    urgent = script(say("Urgent"), hold(gate), say(" answer"))
    for run_id, prompt in [("a", "a"), ("b", urgent), ("c", "c")]:
        await socket.send({"prompt": prompt, "runId": run_id, "ifBusy": "queue"})
        await socket.until("queued")

    await socket.send({"type": "promote", "runId": "b"})
    await eventually(lambda: not PendingWork.objects.filter(client_id="b").exists())
    await socket.until("TEXT_MESSAGE_CONTENT")
    await socket.send({"type": "promote", "runId": "b"})
    await socket.until("promoted")
    assert [prompt["runId"] for prompt in (await connect()).thread["queued"]] == ["a", "c"]
    gate.touch()

    await eventually(is_idle)
    said = [first, "First", urgent, "Urgent answer", "a", "You said: a", "c", "You said: c"]
    assert words_of(await stored_messages()) == said
