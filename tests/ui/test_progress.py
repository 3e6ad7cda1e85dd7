"""What a running tool reports reaches every watcher, at the kit's own pace."""

import asyncio
import time

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel

from conversation_kit.broadcast.checkpoints import Checkpoint
from conversation_kit.broadcast.events import ProgressChanged
from conversation_kit.models import Run
from conversation_kit.ui import progress, reports
from tests.support import agents
from tests.support.agents import call, script
from tests.support.showing import activities_in
from tests.support.stored import stored_messages


async def reports_until(socket, last):
    texts = []
    while last not in texts:
        texts += [c["text"] for *_, c in activities_in(await socket.until("ACTIVITY_SNAPSHOT"))]
    return texts


@pytest.mark.parametrize("tool", ["count", "acount"])
async def test_every_tab_sees_it_and_a_rejoin_gets_only_the_latest(connect, gate, tool):
    asking, other = await connect(), await connect()
    await asking.send({"prompt": script(call(tool, gate=str(gate), to=2000))})
    for socket in (asking, other):
        await reports_until(socket, "Counted <2000>")

    assert await reports_until(await connect(), "Counted <2000>") == ["Counted <2000>"]

    gate.touch()
    assert activities_in(await asking.until()) == []
    assert activities_in((await connect()).thread["messages"]) == []
    assert "Counted" not in str(await stored_messages())


async def test_parallel_calls_reach_another_process_each_on_its_own_card(connect, serve, gate):
    server = serve(CONVERSATION_KIT_AGENTS={"default": "tests.support.showing.agent"})
    elsewhere = await connect(server=server)
    calls = [call("count", gate=str(gate), to=3), call("acount", gate=str(gate), to=5)]
    await (await connect()).send({"prompt": script(*calls)})

    started, latest = {}, {}
    while latest != {"count": "Counted <3>", "acount": "Counted <5>"}:
        *earlier, report = await elsewhere.until("ACTIVITY_SNAPSHOT")
        started |= {f["toolCallId"]: f["toolCallName"] for f in earlier if "toolCallName" in f}
        latest[started[report["content"]["toolCallId"]]] = report["content"]["text"]

    gate.touch()
    assert (await elsewhere.until())[-1]["outcome"] == {"type": "success"}


async def test_a_chatty_tool_sends_and_stores_no_more_than_a_calm_one(connect, use_agent):
    agent, saved = Agent(agents.model), []

    @agent.tool
    def chatter(ctx: RunContext):
        for number in range(1200):
            progress(ctx, f"{number}")
            time.sleep(0.001)
        saved.extend(Checkpoint.of(Run.objects.get()).events)

    use_agent(agent)
    socket, start = await connect(), time.monotonic()

    frames = await socket.ask(script(call("chatter")))

    allowed = (time.monotonic() - start) / reports.INTERVAL_SECONDS + 1
    assert 1 < len(activities_in(frames)) <= allowed
    assert sum(isinstance(event, ProgressChanged) for event in saved) <= 1


async def test_a_private_tool_reports_to_nobody(connect, gate):
    socket = await connect()
    await socket.send(
        {"prompt": script(*(call(t, gate=str(gate)) for t in ["private_count", "count"]))}
    )

    frames = await socket.until("ACTIVITY_SNAPSHOT")
    await asyncio.sleep(2 * reports.INTERVAL_SECONDS)
    gate.touch()

    assert len(activities_in(frames + await socket.until())) == 1


async def test_outside_the_kit_it_does_nothing():
    agent = Agent(TestModel())

    @agent.tool
    def work(ctx: RunContext):
        progress(ctx, "Working")
        return "done"

    assert (await agent.run("Go")).output == '{"work":"done"}'
