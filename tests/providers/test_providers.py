"""Pydantic AI's real model classes, with the providers' own SDKs."""

import os

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from conversation_kit.models import Run
from conversation_kit.runs.failures import MESSAGES
from tests.support.sockets import text_of
from tests.support.stored import stored_messages, words_of

from .wire import CITATION, Provider

MODELS = {
    "openai": (OpenAIChatModel, OpenAIProvider, "gpt-4o"),
    "anthropic": (AnthropicModel, AnthropicProvider, "claude-sonnet-4-6"),
}


@pytest.fixture(params=MODELS)
async def provider(request, use_agent):
    model, client, name = MODELS[request.param]
    with Provider(request.param) as provider:
        agent = Agent(model(name, provider=client(base_url=provider.url, api_key="sk-test")))
        use_agent(agent)
        async with agent:
            yield provider


async def test_an_answer_with_its_usage_and_price(provider, connect):
    assert text_of(await (await connect()).ask("Hi")) == "Hello there"

    run = await Run.objects.aget()
    assert (run.model, run.input_tokens, run.output_tokens) == (MODELS[provider.name][2], 10, 2)
    assert run.cost > 0


@pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
async def test_a_cited_answer_is_one_message_with_its_source(provider, connect):
    provider.cites = True

    frames = await (await connect()).ask("Hi")

    [start] = [frame for frame in frames if frame["type"] == "TEXT_MESSAGE_START"]
    _, answer = (await connect()).thread["messages"]
    assert answer["id"] == start["messageId"]
    assert answer["content"] == text_of(frames) == "Hello there"
    [source] = answer["metadata"]["files"]
    assert source["source"]["value"] == CITATION["url"]
    assert source["metadata"] == {"name": "Greetings"}


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("rate limit", "model_rate_limited"),
        ("overflow", "context_overflow"),
        ("bad key", "model_misconfigured"),
        ("cut", "model_connection"),
    ],
)
async def test_a_fault_is_named_and_the_thread_goes_on(provider, connect, caplog, fault, code):
    socket, provider.fault = await connect(), fault

    frames = await socket.ask("First")

    assert frames[-1] == {"type": "RUN_ERROR", "code": code, "message": MESSAGES[code]}
    [logged] = [record for record in caplog.records if record.name == "conversation_kit"]
    assert code in logged.message and logged.exc_info
    provider.fault = None
    assert text_of(await socket.ask("Second")) == "Hello there"
    partial = ["Hello"] if fault == "cut" else []
    assert words_of(await stored_messages()) == ["First", *partial, "Second", "Hello there"]
    assert "First" in str(provider.requests[-1])


@pytest.mark.real_model
@pytest.mark.timeout(600)
async def test_a_real_model_remembers(connect, use_agent):
    agent = Agent(os.environ["REAL_MODEL"], model_settings={"temperature": 0, "max_tokens": 60})
    use_agent(agent)

    async with agent:
        for prompt in ["My order is A-1001.", "What is my order number?"]:
            await (socket := await connect()).send({"prompt": prompt})
            frames = await socket.until(timeout=240)

    assert "1001" in text_of(frames)
