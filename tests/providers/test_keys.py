"""A key that an error quotes is in no record and no log, whichever model raised it."""

from contextlib import AsyncExitStack

import pytest
from pydantic_ai import Agent, ModelAuthenticationError
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.mistral import MistralModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.mistral import MistralProvider
from pydantic_ai.providers.openai import OpenAIProvider

from conversation_kit.models import Run, Thread
from tests.support import agents
from tests.support.agents import call, script

from . import HttpError, Provider

KEY = "key-of-one-tenant"
MODELS = {
    "google": lambda url: GoogleModel(
        "gemini-3-flash-preview", provider=GoogleProvider(api_key=KEY, base_url=url)
    ),
    "mistral": lambda url: MistralModel(
        "mistral-large-latest", provider=MistralProvider(api_key=KEY, base_url=url)
    ),
    "openai": lambda url: OpenAIChatModel("gpt-4o", provider=OpenAIProvider(url, KEY)),
}


@pytest.fixture
async def refused():
    """Make a model whose every request is answered with a 401 that quotes its key."""
    async with AsyncExitStack() as stack:
        provider = stack.enter_context(Provider("openai-chat"))
        provider.reply_to = lambda body: HttpError(401, f"Incorrect key: {KEY}")
        yield lambda name: stack.enter_async_context(MODELS[name](provider.url))


def raising(error):
    async def fail(messages, info):
        raise error
        yield

    return FunctionModel(stream_function=fail)


def delegating(model):
    agent = Agent(agents.model)

    @agent.tool_plain
    async def delegate() -> str:
        return (await Agent(model).run("Hi")).output

    return agent


def falling_back(model):
    first = raising(ModelAuthenticationError("first", "No."))
    return Agent(first, capabilities=[ModelFallback(model)])


@pytest.mark.parametrize(
    ("name", "agent_with"),
    [("google", Agent), ("mistral", Agent), ("openai", delegating), ("openai", falling_back)],
)
async def test_a_key_is_hidden_for_any_model(connect, use_agent, refused, caplog, name, agent_with):
    use_agent(agent_with(await refused(name)))

    assert (await (await connect()).ask(script(call("delegate"))))[-1]["type"] == "RUN_ERROR"

    assert "Incorrect key: [API key]" in caplog.text
    assert KEY not in caplog.text + (await Run.objects.aget()).error


async def test_the_answer_after_a_fallback_holds_no_key(connect, use_agent, refused):
    use_agent(Agent(FallbackModel(await refused("openai"), agents.model)))

    assert (await (await connect()).ask("Hi"))[-1]["type"] == "RUN_FINISHED"

    conversation = (await Thread.objects.aget()).conversation
    assert ('failed_attempts":[' in conversation, KEY in conversation) == (True, False)


async def test_a_key_is_known_by_its_looks_if_the_error_has_no_request(connect, use_agent):
    key = "9fK2" * 10
    use_agent(Agent(raising(ModelAuthenticationError("any", f"{key} is not valid."))))

    await (await connect()).ask("Hi")

    assert (await Run.objects.aget()).error.endswith("[API key] is not valid.")
