from datetime import timedelta
from decimal import Decimal

import pytest
from asgiref.sync import sync_to_async
from django.utils import formats, timezone
from pydantic_ai import Agent
from pydantic_ai.models.function import FunctionModel

from conversation_kit import chat
from conversation_kit.assistants import Budget
from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity
from conversation_kit.models import Run, Thread
from tests.support import agents
from tests.support.agents import fail, hold, say, script
from tests.support.staffing import add_run
from tests.support.stored import eventually


class Capped(agents.Scripted):
    def get_budgets(self, user):
        return [Budget(period="day", tokens=200), Budget(period="month", cost=Decimal(5))]


@pytest.fixture(autouse=True)
def _capped(use_agent):
    use_agent(Capped)


def spend(user, **fields):
    add_run(None, payer=Identity(user=user).payer, **fields)


def test_a_cap_refuses_with_its_reset_time_and_outlives_the_threads(user, stranger):
    chat.ask("t", script(say("word ", 300)), user=user)
    Thread.objects.all().delete()

    with pytest.raises(Refused, match="over_budget") as raised:
        chat.ask("new", "Hello", user=user)

    assert formats.date_format(timezone.localdate() + timedelta(days=1)) in raised.value.message
    assert chat.ask("other", "Hello", user=stranger).outcome == "success"


def test_each_period_has_its_own_sum(user):
    spend(user, input_tokens=1000, cost=100, started_at=timezone.now() - timedelta(days=32))
    spend(user, cost=Decimal("4.99"))
    chat.ask("t", "Hello", user=user)

    spend(user, cost=Decimal("0.01"))

    with pytest.raises(Refused, match=r" 1, \d{4}, midnight"):
        chat.ask("t", "Hello", user=user)


@pytest.mark.parametrize("ending", ["stop", "fail", "delete"])
async def test_a_run_that_is_cut_short_counts(connect, hub, gate, ending):
    socket = await connect()
    await socket.send({"prompt": script(say("word " * 300), hold(gate), fail())})
    await socket.until("TEXT_MESSAGE_CONTENT")
    [runner] = hub.runners

    if ending == "stop":
        await socket.send({"type": "stop"})
    else:
        gate.touch() if ending == "fail" else await Thread.objects.all().adelete()
    await runner.task

    assert (await (await connect("next")).ask("Hello"))[-1]["code"] == "over_budget"


async def test_a_stop_before_the_first_token_counts(connect, gate):
    socket = await connect()
    await socket.send({"prompt": script(hold(gate), say("word " * 300))})
    await eventually(lambda: agents.requests)

    await socket.send({"type": "stop"})
    await socket.until()

    assert (await socket.ask("Hello"))[-1]["code"] == "over_budget"


async def test_a_cap_holds_across_processes(user, connect, serve):
    agent = {"default": "tests.middleware.test_budgets.Capped"}
    server = await sync_to_async(serve)(CONVERSATION_KIT_AGENTS=agent)

    await (await connect("here")).ask(script(say("word ", 300)))

    assert (await (await connect("there", server=server)).ask("Hi"))[-1]["code"] == "over_budget"


@pytest.mark.parametrize(("model", "priced"), [("gpt-4o", True), ("home-made", False)])
def test_prices_come_from_pydantic_ai(user, use_agent, model, priced):
    use_agent(Agent(FunctionModel(stream_function=agents.follow_script, model_name=model)))

    chat.ask("t", "Hello", user=user)

    cost = Run.objects.get().cost
    assert cost > 0 if priced else cost is None
