import pytest
from pydantic_ai import Agent, ToolAnnotations

from conversation_kit.runs import retries

from . import PROVIDERS, Provider


def shop_agent(model, ran):
    """An agent whose tools note in ``ran`` that they did."""
    agent = Agent(model)

    @agent.tool_plain(annotations=ToolAnnotations(read_only=True))
    async def look_up(words: int = 1) -> str:
        ran.append("look_up")
        return "found " * words

    @agent.tool_plain(requires_approval=True)
    async def refund(order: str) -> str:
        ran.append(order)
        return f"refunded {order}"

    return agent


@pytest.fixture
def ran():
    return []


@pytest.fixture(params=PROVIDERS)
def provider(request, use_agent, ran, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", 0)
    with Provider(request.param) as provider:
        use_agent(shop_agent(provider.model(), ran))
        yield provider
