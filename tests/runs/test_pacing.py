from dataclasses import replace

import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability, ProcessEventStream
from pydantic_ai.messages import PartDeltaEvent
from pydantic_ai.models import StreamedResponse

from conversation_kit.agent import pacing
from tests.support import agents
from tests.support.agents import hold, say, script
from tests.support.sockets import text_of, types_of


async def test_deltas_are_merged_but_the_first_words_do_not_wait(connect, gate, monkeypatch):
    monkeypatch.setattr(pacing, "INTERVAL", 3600)
    socket = await connect()

    await socket.send({"prompt": script(say("First"), hold(gate), say(" {n}", 50, 0.002))})
    assert text_of(await socket.until("TEXT_MESSAGE_CONTENT")) == "First"
    gate.touch()

    frames = await socket.until()
    assert text_of(frames) == "".join(f" {n}" for n in range(50))
    assert types_of(frames).count("TEXT_MESSAGE_CONTENT") <= 2


async def test_a_pause_in_the_model_holds_nothing_back(connect, gate):
    socket, text = await connect(), ""

    await socket.send({"prompt": script(say("{n}", 5, 0.002), hold(gate))})

    while len(text) < 5:
        text += text_of(await socket.until("TEXT_MESSAGE_CONTENT"))
    assert text == "01234"


def test_pydantic_ai_still_has_the_private_name_that_pacing_needs():
    assert hasattr(StreamedResponse, pacing.PEEKED)


async def test_a_release_that_hides_its_iterator_streams_without_pacing(connect, monkeypatch):
    monkeypatch.setattr(pacing, "PEEKED", "_renamed")
    monkeypatch.setattr(pacing, "INTERVAL", 3600)

    frames = await (await connect()).ask(script(say("{n}", 9, 0.01)))

    assert text_of(frames) == "012345678"
    assert types_of(frames).count("TEXT_MESSAGE_CONTENT") > 3


class Shouting(AbstractCapability):
    async def wrap_run_event_stream(self, ctx, *, stream):
        async for event in stream:
            if isinstance(event, PartDeltaEvent):
                words = event.delta.content_delta.upper()
                event = replace(event, delta=replace(event.delta, content_delta=words))
            yield event


async def test_a_hosts_stream_wrapper_changes_what_is_streamed(connect, use_agent):
    use_agent(Agent(agents.model, capabilities=[Shouting()]))

    frames = await (await connect()).ask(script(say("a", 4, 0.03)))

    assert text_of(frames) == "aAAA"


@pytest.mark.parametrize("kind", ["listener", "handler"])
async def test_a_hosts_code_hears_every_word(connect, use_agent, kind):
    heard = []

    class Listening(AbstractCapability):
        async def on_event(self, ctx, *, event):
            if isinstance(event, PartDeltaEvent):
                heard.append(event.delta.content_delta)

    async def handler(ctx, events):
        async for event in events:
            await Listening().on_event(ctx, event=event)

    capability = Listening() if kind == "listener" else ProcessEventStream(handler)
    use_agent(Agent(agents.model, capabilities=[capability]))

    await (await connect()).ask(script(say("{n}", 4, 0.03)))

    assert "".join(heard) == "123"
