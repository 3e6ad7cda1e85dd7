"""Every ending stores the question and what was answered, and leaves the thread usable."""

import asyncio
import threading

import pytest
from ag_ui.core import Event, StateSnapshotEvent
from asgiref.sync import sync_to_async
from django.utils import timezone, translation
from pydantic import BaseModel, TypeAdapter
from pydantic_ai import Agent, ModelRetry, ToolReturn
from pydantic_ai.capabilities import ProcessEventStream, ProcessHistory
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import UsageLimits

from conversation_kit import signals
from conversation_kit.assistants import Assistant
from conversation_kit.models import Run, Thread
from conversation_kit.stores import get_store
from tests.support import agents
from tests.support.agents import call, fail, hold, say, script, think, wait
from tests.support.sockets import text_of, types_of
from tests.support.stored import eventually, parts_of, stored_messages, words_of

pytestmark = pytest.mark.usefixtures("any_store")


async def test_streams_reasoning_tools_and_text(connect):
    socket = await connect()
    frames = await socket.ask(script(think("Hm."), call("whoami"), say("Hello.")), runId="r1")

    assert types_of(frames) == [
        "RUN_STARTED",
        *["REASONING_START", "REASONING_MESSAGE_START", "REASONING_MESSAGE_CONTENT"],
        *["REASONING_MESSAGE_END", "REASONING_END"],
        *["TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END", "TOOL_CALL_RESULT"],
        *["TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END"],
        "RUN_FINISHED",
    ]
    TypeAdapter(list[Event]).validate_python(frames)
    assert frames[9]["content"] == "customer@example.com"
    assert (frames[-1]["runId"], frames[-1]["outcome"]) == ("r1", {"type": "success"})
    assert await socket.quiet()


async def test_a_reload_shows_the_ids_that_were_streamed(connect):
    socket = await connect()
    steps = [think("Hm."), say("One moment."), call("whoami"), call("block", seconds=0), say("Hi")]
    frames = await socket.ask(script(*steps))

    streamed = {f.get("messageId") or f.get("parentMessageId") for f in frames} - {None}
    streamed.add(frames[0]["input"]["messages"][0]["id"])
    assert {m["id"] for m in (await connect()).thread["messages"]} == streamed
    assert len(streamed) == 8


async def test_the_words_leave_the_journal_when_the_run_settles(connect):
    await (await connect()).ask(script(call("whoami"), say("Hello.")))

    run = await Run.objects.aget()
    assert (run.status, run.live, run.prompt, run.checkpoint) == ("finished", None, "", "")
    assert run.model == "scripted"
    responses = [m for m in await stored_messages() if m.kind == "response"]
    assert run.output_tokens == sum(m.usage.output_tokens for m in responses) > 0
    assert run.cost is None
    assert (await Thread.objects.aget()).message_count == 4


async def test_the_system_prompt_is_stored_and_sent_once(connect):
    socket = await connect()
    await socket.ask("one")
    await socket.ask("two")

    assert len(parts_of(agents.requests[-1], "system-prompt")) == 1
    assert len(parts_of(await stored_messages(), "system-prompt")) == 1
    assert words_of(agents.requests[-1]) == ["one", "You said: one", "two"]


async def test_an_error_keeps_the_question_and_half_the_answer(connect, caplog):
    socket = await connect()
    prompt = script(say("Half an"), say(" answer"), fail("secret detail"))
    frames = await socket.ask(prompt)

    assert (frames[-1]["type"], frames[-1]["code"]) == ("RUN_ERROR", "agent_error")
    assert text_of(frames) == "Half an answer"
    assert "secret detail" in caplog.text
    assert "secret detail" in (await Run.objects.aget()).error
    assert "secret detail" not in str(frames[1:])
    assert words_of(await stored_messages()) == [prompt, "Half an answer"]
    assert (await connect()).thread["messages"][-1]["metadata"] == {"ending": "failed"}
    assert text_of(await socket.ask("again")) == "You said: again"


async def test_an_error_before_the_agent_starts_keeps_the_question(connect, use_agent):
    class Broken(agents.Scripted):
        def get_deps(self, request):
            raise LookupError

    use_agent(Broken)
    frames = await (await connect()).ask("hello")

    assert types_of(frames) == ["RUN_STARTED", "RUN_ERROR"]
    assert words_of(await stored_messages()) == ["hello"]


async def test_what_was_seen_before_a_stop_is_what_is_stored(connect):
    socket = await connect()
    await socket.send({"prompt": script(say("{n} ", times=5000, pause=0.002)), "runId": "r"})
    frames = await socket.until("TEXT_MESSAGE_CONTENT") + await socket.until("TEXT_MESSAGE_CONTENT")
    await socket.send({"type": "stop", "runId": "r"})
    frames += await socket.until()

    assert frames[-1]["outcome"] == {"type": "cancelled"}
    assert frames[-2]["type"] == "TEXT_MESSAGE_END"
    assert words_of(await stored_messages())[1:] == [text_of(frames)]
    assert "4999" not in text_of(frames)
    assert await socket.quiet()


async def test_a_stop_for_another_run_does_nothing(connect, gate):
    socket = await connect()
    await socket.send({"prompt": script(hold(gate), say("whole")), "runId": "new"})
    await socket.until("RUN_STARTED")
    await socket.send({"type": "stop", "runId": "old"})

    assert await socket.quiet()  # So the stop has been dealt with.
    assert not (await Run.objects.aget()).stop_requested
    gate.touch()
    assert (await socket.until())[-1]["outcome"] == {"type": "success"}


async def test_stop_during_a_slow_tool_then_reload_and_go_on(connect, use_agent):
    agent, entered, release = Agent(agents.model), threading.Event(), threading.Event()

    @agent.tool_plain
    def slow():
        entered.set()
        release.wait(30)

    use_agent(agent)
    socket = await connect()
    await socket.send({"prompt": script(call("slow"))})
    await eventually(entered.is_set)
    await socket.send({"type": "stop"})
    frames = await socket.until()
    release.set()

    assert frames[-1]["outcome"] == {"type": "cancelled"}
    [result] = parts_of(await stored_messages(), "tool-return")
    assert result.outcome == "interrupted"
    assert "may or may not" in result.content
    assert text_of(await (await connect()).ask("again")) == "You said: again"


async def test_a_tool_that_ignores_its_cancellation_cannot_hold_the_thread(connect, use_agent):
    agent, entered, release = Agent(agents.model), asyncio.Event(), asyncio.Event()

    @agent.tool_plain
    async def stubborn():
        entered.set()
        try:
            await asyncio.sleep(30)
        finally:
            await release.wait()

    use_agent(agent)
    socket = await connect()
    await socket.send({"prompt": script(say("Wait."), call("stubborn"))})
    await entered.wait()
    await socket.send({"type": "stop"})
    frames = await socket.until()
    release.set()

    assert frames[-1]["outcome"] == {"type": "cancelled"}
    assert words_of(await stored_messages())[1:] == ["Wait."]
    assert text_of(await socket.ask("again")) == "You said: again"


@pytest.mark.parametrize(("setting", "own"), [(1, None), (0, 1)])
async def test_a_run_that_takes_too_long_is_ended(connect, settings, use_agent, setting, own):
    settings.CONVERSATION_KIT_MAX_RUN_SECONDS = setting
    use_agent(type("Timed", (agents.Scripted,), {"max_run_seconds": own}))
    socket = await connect()
    frames = await socket.ask(script(say("Slowly"), wait(60)))

    assert frames[-1]["code"] == "timeout"
    assert words_of(await stored_messages())[1:] == ["Slowly"]


async def test_a_disconnect_is_not_a_stop(connect, hub, gate):
    socket = await connect()
    await socket.send({"prompt": script(say("a"), hold(gate), say("b"))})
    await socket.until("RUN_STARTED")
    await socket.close()
    await hub.heartbeat.beat()  # It would find a stop that was written to the database.
    gate.touch()

    await eventually(Run.objects.filter(status="finished").exists)
    assert words_of(await stored_messages())[1:] == ["ab"]


async def test_an_agent_that_trims_its_history_loses_none(connect, use_agent):
    use_agent(Agent(agents.model, capabilities=[ProcessHistory(lambda messages: messages[-2:])]))
    socket = await connect()
    for prompt in "abc":
        await socket.ask(prompt)

    assert words_of(agents.requests[-1]) == ["[The conversation begins.]", "You said: b", "c"]
    assert words_of(await stored_messages()) == [
        *["a", "You said: a", "b", "You said: b", "c", "You said: c"]
    ]


async def test_trimming_in_the_middle_of_a_run_loses_none(connect, use_agent):
    async def two_steps(messages, info):
        last = messages[-1].parts[-1]
        yield "end" if last.part_kind == "tool-return" else {0: DeltaToolCall("noop", "{}")}

    trim = ProcessHistory(lambda messages: messages[-2:])
    agent = Agent(FunctionModel(stream_function=two_steps), capabilities=[trim], system_prompt="S")
    agent.tool_plain(name="noop")(lambda: "ok")
    use_agent(agent)
    socket = await connect()
    await socket.ask("a")
    await socket.ask("b")

    assert words_of(await stored_messages()) == ["a", "end", "b", "end"]
    assert len(await stored_messages()) == 8
    assert len(parts_of(await stored_messages(), "system-prompt")) == 1


async def test_a_chat_outlives_the_default_request_limit(connect, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    socket = await connect()
    endings = [(await socket.ask("hi"))[-1]["type"] for _ in range(52)]

    assert set(endings) == {"RUN_FINISHED"}


async def test_an_assistant_sets_usage_limits(connect, use_agent):
    class Frugal(agents.Scripted):
        async def get_usage_limits(self, request):
            return UsageLimits(request_limit=1)

    use_agent(Frugal)
    frames = await (await connect()).ask(script(call("whoami")))

    assert frames[-1]["code"] == "usage_limit"


async def test_structured_output(connect, use_agent):
    class City(BaseModel):
        name: str

    use_agent(Agent(agents.model, output_type=City))
    socket = await connect()
    for name in ["Kyoto", "Lima"]:
        frames = await socket.ask(script(call("final_result", name=name)))
        assert frames[-1]["result"] == {"name": name}

    assert len(parts_of(await stored_messages(), "user-prompt")) == 2
    assert await socket.quiet()


async def test_a_watcher_in_another_process_gets_the_output(connect, serve, use_agent):
    class City(BaseModel):
        name: str

    use_agent(Agent(agents.model, output_type=City))
    watcher = await connect(server=await sync_to_async(serve)(CHANNEL_LAYERS={}))

    await (await connect()).ask(script(call("final_result", name="Kyoto")))

    assert (await watcher.until())[-1]["result"] == {"name": "Kyoto"}


async def test_an_answer_that_a_validator_rejects_is_followed_by_the_retry(connect, use_agent):
    async def improve(messages, info):
        yield "good" if len(messages) > 1 else "bad"

    agent = Agent(FunctionModel(stream_function=improve))

    @agent.output_validator
    def only_good(text):
        if text != "good":
            raise ModelRetry("Do better.")
        return text

    use_agent(agent)
    frames = await (await connect()).ask("hi")

    assert frames[-1]["outcome"] == {"type": "success"}
    assert words_of(await stored_messages()) == ["hi", "bad", "good"]


async def test_the_agents_own_event_handler_still_runs(connect, use_agent):
    heard = []

    async def handler(ctx, events):
        heard.extend([event.event_kind async for event in events])

    use_agent(Agent(agents.model, capabilities=[ProcessEventStream(handler)]))

    assert text_of(await (await connect()).ask("hi")) == "You said: hi"
    assert "part_start" in heard


async def test_hidden_tools_stay_hidden_live_and_after_a_reload(connect):
    socket = await connect()
    frames = await socket.ask(script(call("redacted"), call("private")))
    seen = str([frames[1:], (await connect()).thread["messages"][1:]])

    assert "[REDACTED]" in seen
    assert "redacted result" not in seen
    assert "private" not in seen
    assert "private result" in await get_store().load("t")
    assert await socket.quiet()


async def test_a_tool_sends_state_to_the_client(connect, use_agent):
    agent = Agent(agents.model)
    event = StateSnapshotEvent(snapshot={"cart": 2})
    agent.tool_plain(name="add")(lambda: ToolReturn("added", metadata=[event]))
    use_agent(agent)

    frames = await (await connect()).ask(script(call("add")))

    assert {"type": "STATE_SNAPSHOT", "snapshot": {"cart": 2}} in frames


async def test_tools_have_the_sockets_language(connect, use_agent):
    class Local(Assistant):
        agent = Agent(agents.model)

    @Local.agent.tool_plain
    def locale():
        return f"{translation.get_language()} {timezone.get_current_timezone_name()}"

    use_agent(Local)
    await (await connect(query="language=fr")).ask(script(call("locale")))

    assert parts_of(await stored_messages(), "tool-return")[0].content == "fr UTC"


async def test_signals_mark_the_start_and_the_end(connect):
    heard = []

    def started(run, thread_id, **kwargs):
        heard.append((thread_id, Run.objects.get(pk=run.pk).status))
        raise RuntimeError("A receiver's own fault")

    def finished(run, thread_id, **kwargs):
        heard.append((thread_id, run.status))

    signals.run_started.connect(started)
    signals.run_finished.connect(finished)
    try:
        frames = await (await connect()).ask("hi")
    finally:
        signals.run_started.disconnect(started)
        signals.run_finished.disconnect(finished)

    assert frames[-1]["type"] == "RUN_FINISHED"
    assert heard == [("t", "running"), ("t", "finished")]
