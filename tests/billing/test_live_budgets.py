"""A budget binds while runs are under way."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest
from asgiref.sync import sync_to_async
from django.db.models.signals import pre_save
from django.utils import formats, timezone
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from conversation_kit import chat, usage
from conversation_kit.assistants import Assistant, BillingAccount, Budget
from conversation_kit.billing import budgets
from conversation_kit.exceptions import Refused, RunFailed
from conversation_kit.models import Run, Spend
from tests.support import agents
from tests.support.agents import call, script
from tests.support.staffing import add_run
from tests.support.stored import parts_of, stored_messages

#: About what each request of ``Looping`` uses.
REQUEST = 10_000


async def call_again(messages, info):
    yield {0: DeltaToolCall("think", '{"words": "%s"}' % ("word " * REQUEST))}


class Looping(Assistant):
    agent = Agent(FunctionModel(stream_function=call_again, model_name="home-made"))

    @staticmethod
    @agent.tool_plain
    async def think(words: str) -> str:
        await asyncio.sleep(0.05)
        return "Go on"

    budget = Budget(period="day", tokens=3 * REQUEST)

    def get_billing_account(self, request):
        return BillingAccount("org", [self.budget])


async def test_a_tool_loop_ends_at_the_budget_and_says_when_it_resets(use_agent, connect):
    use_agent(Looping)

    last = (await (await connect()).ask("Go"))[-1]

    assert last["code"] == "over_budget"
    assert formats.date_format(timezone.localdate() + timedelta(days=1)) in last["message"]
    assert (await connect()).thread["messages"][-1]["metadata"]["message"] == last["message"]
    assert len(parts_of(await stored_messages(), "tool-return")) == 3
    assert await Spend.objects.acount() == 1


def test_a_model_without_a_price_reaches_a_cap_in_money(use_agent, user, monkeypatch):
    use_agent(Looping)
    monkeypatch.setattr(Looping, "budget", Budget(period="day", cost=Decimal(1)))

    with pytest.raises(RunFailed, match="It resets on"):
        chat.ask("t", "Go", user=user)

    spent = usage.total()
    assert (spent.output_tokens // REQUEST, spent.cost, spent.unpriced) == (2, 0, 1)


@pytest.mark.parametrize("shares", [True, False])
@pytest.mark.parametrize("reply", [ToolCallPart("think"), TextPart("Found")], ids=["loop", "many"])
async def test_sub_agents_end_at_the_budget(use_agent, user, hub, monkeypatch, reply, shares):
    asked = []

    async def respond(messages, info):
        asked.append(messages)
        return ModelResponse([reply], usage=RequestUsage(input_tokens=REQUEST, output_tokens=1))

    helper = Agent(FunctionModel(respond))
    helper.tool_plain(name="think")(lambda: "Go on")
    monkeypatch.setattr(Looping, "agent", Agent(agents.model))

    @Looping.agent.tool
    async def research(ctx: RunContext) -> None:
        for _ in range(10):
            await helper.run("Look", usage=ctx.usage if shares else None)

    use_agent(Looping)

    with pytest.raises(RunFailed, match="It resets on"):
        await chat.aask("t", script(call("research")), user=user)

    assert len(asked) == (await sync_to_async(usage.total)()).tokens // REQUEST == 3


async def gathered(runs):
    await asyncio.gather(*runs)


async def in_a_group(runs):
    async with asyncio.TaskGroup() as group:
        for run in runs:
            group.create_task(run)


@pytest.mark.parametrize("shares", [True, False])
@pytest.mark.parametrize("side_by_side", [gathered, in_a_group])
async def test_sub_agents_side_by_side_end_at_the_budget(
    use_agent, user, hub, monkeypatch, side_by_side, shares
):
    asked = []

    async def respond(messages, info):
        asked.append(messages)
        used = RequestUsage(input_tokens=REQUEST, output_tokens=1)
        return ModelResponse([ToolCallPart("think")], usage=used)

    helper = Agent(FunctionModel(respond))
    helper.tool_plain(name="think")(lambda: "Go on")
    monkeypatch.setattr(Looping, "agent", Agent(agents.model))

    @Looping.agent.tool
    async def research(ctx: RunContext) -> None:
        await side_by_side(helper.run("Look", usage=ctx.usage if shares else None) for _ in "ab")

    use_agent(Looping)

    with pytest.raises(RunFailed, match="It resets on"):
        await chat.aask("t", script(call("research")), user=user)

    # The other's request may be under way. It is cut then, and counts as a small estimate.
    spent = await sync_to_async(usage.total)()
    assert len(asked) in {3, 4}
    assert len(asked) - spent.tokens // REQUEST in {0, spent.estimated}


@pytest.mark.parametrize("side_by_side", [gathered, in_a_group])
async def test_no_sub_agent_goes_on_once_another_has_reached_the_budget(
    use_agent, user, hub, monkeypatch, side_by_side
):
    is_asked, cut = asyncio.Event(), set()

    async def wait(name):
        try:
            await asyncio.Future()
        finally:
            cut.add(name)

    async def slowly(messages, info):
        is_asked.set()
        await wait("request")

    async def spend():
        await is_asked.wait()
        for _ in range(3):
            await costly_helper().run("Look")

    monkeypatch.setattr(Looping, "agent", Agent(agents.model))

    @Looping.agent.tool_plain
    async def research() -> None:
        slow = Agent(FunctionModel(slowly)).run("Look " * REQUEST)
        await side_by_side([slow, spend(), wait("not begun")])

    use_agent(Looping)

    with pytest.raises(RunFailed, match="It resets on"):
        await chat.aask("t", script(call("research")), user=user)

    assert cut == {"request", "not begun"}
    assert (await sync_to_async(usage.total)()).tokens // REQUEST == 5  # One is estimated.


def costly_helper():
    used = RequestUsage(input_tokens=REQUEST * 2, output_tokens=1)
    return Agent(FunctionModel(lambda *_: ModelResponse([TextPart("Found")], usage=used)))


async def test_an_approved_tools_sub_agent_counts_once(use_agent, user, hub, monkeypatch):
    monkeypatch.setattr(Looping, "agent", Agent(agents.model))

    @Looping.agent.tool(requires_approval=True)
    async def research(ctx: RunContext) -> None:
        await costly_helper().run("Look", usage=ctx.usage)

    use_agent(Looping)
    [approval] = (await chat.aask("t", script(call("research")), user=user)).interrupts

    assert (await chat.aapprove("t", approval.id, by=user)).outcome == "success"
    assert (await sync_to_async(usage.total)()).tokens // REQUEST == 2


async def test_a_task_that_outlives_its_run_is_not_bound_by_that_runs_budget(
    use_agent, user, hub, monkeypatch
):
    monkeypatch.setattr(Looping, "agent", Agent(agents.model))
    workers, has_a_job = [], asyncio.Event()

    async def work():
        await has_a_job.wait()
        return (await costly_helper().run("For someone else")).output

    @Looping.agent.tool_plain
    async def start_worker() -> None:
        workers.append(asyncio.create_task(work()))

    use_agent(Looping)
    await chat.aask("t", script(call("start_worker")), user=user)
    await usage.arecord(model="other", input_tokens=REQUEST * 10, user=user)
    has_a_job.set()

    assert await workers[0] == "Found"


async def test_a_live_run_without_a_budget_counts_toward_those_of_others(
    use_agent, user, hub, monkeypatch
):
    waits, may_end = asyncio.Event(), asyncio.Event()
    monkeypatch.setattr(Looping, "get_billing_account", lambda *_: BillingAccount("org"))
    monkeypatch.setattr(Looping, "agent", Agent(FunctionModel(stream_function=call_again)))

    @Looping.agent.tool
    async def think(ctx: RunContext, words: str) -> None:
        if ctx.run_step == 2:
            waits.set()
            await may_end.wait()
            ctx.cancel()

    def check(requests):
        budgets.Cap(Budget(period="day", tokens=requests * REQUEST), "account", "org").check()

    use_agent(Looping)
    asking = asyncio.create_task(chat.aask("t", "Go", user=user))
    await waits.wait()

    assert not await Spend.objects.aexists()
    await sync_to_async(check)(3)
    with pytest.raises(Refused, match="over_budget"):
        await sync_to_async(check)(2)
    may_end.set()
    await asking
    await sync_to_async(check)(3)


def test_a_run_that_began_before_midnight_still_ends_at_the_budget(use_agent, user):
    def yesterday(instance, **_):
        instance.started_at -= timedelta(days=1)

    use_agent(Looping)
    pre_save.connect(yesterday, Run)
    try:
        with pytest.raises(RunFailed, match="It resets on"):
            chat.ask("t", "Go", user=user)
    finally:
        pre_save.disconnect(yesterday, Run)

    assert usage.total().output_tokens // REQUEST == 3


class Shared(Looping):
    budget = Budget(period="day", tokens=12 * REQUEST)


async def test_live_runs_in_two_processes_overshoot_by_a_request_each_at_most(
    use_agent, connect, serve, stranger
):
    use_agent(Shared)
    server = await sync_to_async(serve)(CONVERSATION_KIT_AGENTS={"default": f"{__name__}.Shared"})
    sockets = [await connect("a"), await connect("b", who=stranger, server=server)]
    sockets.append(await connect("c", server=server))

    answers = await asyncio.gather(*(socket.ask("Go") for socket in sockets))

    assert [frames[-1]["code"] for frames in answers] == ["over_budget"] * 3
    requests = (await sync_to_async(usage.total)()).output_tokens // REQUEST
    assert 12 <= requests < 12 + 3


def test_a_remembered_sum_misses_neither_new_rows_nor_a_live_run(db, monkeypatch):
    monkeypatch.setattr(budgets, "_subtotals", {})
    monkeypatch.setattr(budgets, "MANY_ROWS", 6)
    monkeypatch.setattr(budgets, "LATEST_ROWS", 2)
    cap = budgets.Cap(Budget(period="month", tokens=100), "account", "org")

    def spend(count):
        for _ in range(count):
            add_run(None, account="org", input_tokens=1)
            cap.check()

    spend(20)
    live = add_run(None, account="org", input_tokens=1, live=True)
    spend(20)
    Spend.objects.filter(key=live.key).update(input_tokens=50)
    Run.objects.update(live=None)
    spend(9)

    [subtotal] = budgets._subtotals.values()
    assert subtotal.used.rows > 40
    with pytest.raises(Refused, match="over_budget"):
        spend(1)
    assert usage.total().tokens == 100
