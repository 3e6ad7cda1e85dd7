"""``Assistant.around_run``."""

from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from django.utils import translation
from pydantic_ai import Agent

from conversation_kit import chat
from conversation_kit.assistants import Assistant
from conversation_kit.exceptions import RunFailed
from conversation_kit.runs import retries
from tests.support import agents
from tests.support.agents import call, hiccup, hold, say, script
from tests.support.stored import eventually, is_idle

tenant = ContextVar("tenant", default=None)


@pytest.fixture
def seen(use_agent):
    seen = []

    def note(place):
        seen.append((place, tenant.get(), translation.get_language()))
        return place

    async def async_tool():
        return note("async tool")

    agent = Agent(agents.model, instructions=lambda: note("instructions"), tools=[async_tool])
    agent.tool_plain(name="tool")(lambda: note("tool"))

    class Scoped(Assistant):
        @contextmanager
        def around_run(self, request):
            token = tenant.set(type(request.user).objects.get(pk=request.user.pk).email)
            if request.prompt == "fail before":
                raise LookupError
            with translation.override("de"):
                note("entered")
                yield
            tenant.reset(token)
            seen.append("left")
            if request.prompt == "fail after":
                raise LookupError

        def get_deps(self, request):
            note("deps")

    Scoped.agent = agent
    use_agent(Scoped)
    return seen


async def test_what_it_sets_holds_throughout_each_attempt(connect, user, seen, gate, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", 0)
    socket = await connect()

    await socket.ask(script(hiccup(gate), call("tool"), call("async_tool")), retry=True)
    await eventually(is_idle)

    places = ["entered", "deps", "instructions", "tool", "async tool"]
    assert set(seen) == {"left", *((place, user.email, "de") for place in places)}
    assert seen.count("left") == 2 and tenant.get() is None


async def test_it_is_left_after_a_stop(connect, seen, gate):
    socket = await connect()
    await socket.send({"prompt": script(say("Half"), hold(gate))})
    await socket.until("TEXT_MESSAGE_CONTENT")

    await socket.send({"type": "stop"})

    await eventually(lambda: seen[-1] == "left")


async def test_its_failure_calls_no_model_and_loses_no_answer(hub, user, seen):
    with pytest.raises(RunFailed, match="agent_error"):
        await chat.aask("t", "fail before", user=user)
    assert not agents.requests

    assert (await chat.aask("u", "fail after", user=user)).outcome == "success"
