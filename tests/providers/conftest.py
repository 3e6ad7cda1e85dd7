import json

import pytest
from django.core.files.base import ContentFile
from PIL import Image
from pydantic_ai import Agent, ToolAnnotations

from conversation_kit import chat
from conversation_kit.exceptions import RunFailed
from conversation_kit.history import transcript
from conversation_kit.runs import retries
from tests.support import samples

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


def only(*names):
    """Run a test on these stand-ins, where the others would show nothing more."""
    return pytest.mark.parametrize("provider", names, indirect=True)


@pytest.fixture
def ask(user):
    """Return the answer, or the cause of the failure."""

    def ask(prompt, *files):
        try:
            return chat.ask("t", prompt, files=files, user=user).text
        except RunFailed as failure:
            return failure.code

    return ask


def photo(name="lid.png"):
    return ContentFile(samples.saved(Image.new("RGB", (9, 9), hash(name) % 2**24), "PNG"), name)


def sent(provider, number=-1):
    return json.dumps(provider.requests[number])


def is_summary(request):
    return "Summarize this conversation" in json.dumps(request)


def notes():
    """What the thread's owner has been told that the model did not read."""
    found = (n for entry in transcript.entries(chat.get_messages("t")) for n in entry.notes)
    return [f"{note.code} {note.name}".strip() for note in found]
