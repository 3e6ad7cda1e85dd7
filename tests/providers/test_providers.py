"""Pydantic AI's real model classes, with the providers' own SDKs."""

import os

import pytest
from pydantic_ai import Agent

from conversation_kit.history.endings import MESSAGES
from conversation_kit.models import Run
from tests.support.showing import activities_in
from tests.support.sockets import text_of
from tests.support.stored import stored_messages, words_of

from . import Cited, Drop, HttpError


async def test_an_answer_with_its_usage_and_price(provider, connect):
    assert text_of(await (await connect()).ask("Hi")) == "Hello there"

    run = await Run.objects.aget()
    assert (run.model, run.input_tokens, run.output_tokens) == (provider.api.MODEL, 10, 2)
    assert run.cost is None if provider.name == "local" else run.cost > 0


@pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
async def test_a_cited_answer_is_one_message_with_its_source(provider, connect):
    url = "https://example.com/greetings"
    provider.script([Cited("Hello", url, "Greetings"), Cited(" there", url, "Greetings")])

    frames = await (await connect()).ask("Hi")

    [start] = [frame for frame in frames if frame["type"] == "TEXT_MESSAGE_START"]
    _, answer, cited = (await connect()).thread["messages"]
    assert answer["id"] == start["messageId"]
    assert answer["content"] == text_of(frames) == "Hello there"
    assert "metadata" not in answer
    assert cited["content"] == {"title": "Greetings", "url": url, "excerpt": "Hello"}
    assert activities_in(frames) == activities_in([cited])


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (HttpError(429), "model_rate_limited"),
        (None, "context_overflow"),
        (HttpError(401), "model_misconfigured"),
        (["Hello", Drop(), " there"], "model_connection"),
    ],
)
async def test_a_fault_is_named_and_the_thread_goes_on(provider, connect, caplog, fault, code):
    socket = await connect()
    if fault:
        provider.script(fault)
    else:
        provider.limits.context = 0
        code = "model_rejected" if provider.name == "local" else code

    frames = await socket.ask("First")

    assert frames[-1] == {"type": "RUN_ERROR", "code": code, "message": MESSAGES[code]}
    [logged] = [record for record in caplog.records if record.name == "conversation_kit"]
    assert code in logged.message and logged.exc_info
    provider.reset()
    assert text_of(await socket.ask("Second")) == "Hello there"
    partial = ["Hello"] if code == "model_connection" else []
    assert words_of(await stored_messages()) == ["First", *partial, "Second", "Hello there"]
    assert "First" in str(provider.requests[-1])


@pytest.mark.real_model
@pytest.mark.skipif("REAL_MODEL" not in os.environ, reason="REAL_MODEL names no model")
@pytest.mark.timeout(600)
async def test_a_real_model_remembers(connect, use_agent):
    agent = Agent(os.environ["REAL_MODEL"], model_settings={"temperature": 0, "max_tokens": 60})
    use_agent(agent)

    async with agent:
        for prompt in ["My order is A-1001.", "What is my order number?"]:
            await (socket := await connect()).send({"prompt": prompt})
            frames = await socket.until(timeout=240)

    assert "1001" in text_of(frames)
