"""An approval is one decision, about the arguments that will run."""

import asyncio

import pytest
from pydantic_ai import Agent, ApprovalRequired, RunContext

from conversation_kit import chat
from conversation_kit.assistants import Budget
from conversation_kit.models import Approval
from tests.accounts.models import ToolRun
from tests.support import agents
from tests.support.agents import call, hold, say, script
from tests.support.crashes import crash
from tests.support.staffing import THREADS
from tests.support.stored import parts_of, stored_messages


async def paused(socket, **arguments):
    frames = await socket.ask(script(call("refund", label="a", **arguments)))
    return frames[-1]["outcome"]["interrupts"][0]


async def test_two_tabs_approve_and_the_loser_is_told_what_was_decided(connect):
    tabs = [await connect()]
    interrupt = await paused(tabs[0], seconds=0.2)
    tabs.append(await connect())

    heard = await asyncio.gather(*(tab.answer(interrupt, approved=True) for tab in tabs))

    [refusal] = [frames[-1] for frames in heard if frames[-1]["type"] == "refused"]
    assert refusal["decision"] == "approved"
    assert await ToolRun.objects.acount() == 1


@pytest.mark.parametrize("limit", ["rate", "budget"])
@pytest.mark.parametrize("decide", [chat.aapprove, chat.adeny])
async def test_the_owners_limits_do_not_block_staff(
    connect, staff, settings, use_agent, limit, decide
):
    socket = await connect()
    interrupt = await paused(socket, amount=500)
    if limit == "rate":
        settings.CONVERSATION_KIT_RATE_LIMIT = 1
    else:
        budgets = {"get_budgets": lambda self, user: [Budget(period="day", tokens=1)]}
        use_agent(type("Frugal", (agents.Scripted,), budgets))
    assert (await socket.ask("Hello?"))[-1]["code"] in {"rate_limited", "over_budget"}

    assert (await decide("t", interrupt["id"], by=staff)).outcome == "success"


async def test_the_answer_after_staff_approve_carries_on_past_the_owners_budget(
    connect, hub, gate, async_client, staff, use_agent
):
    socket = await connect()
    prompt = script(call("refund", label="a", amount=500), say("Half"), hold(gate), say(" whole"))
    [interrupt] = (await socket.ask(prompt))[-1]["outcome"]["interrupts"]
    budgets = {"get_budgets": lambda self, user: [Budget(period="day", tokens=1)]}
    use_agent(type("Frugal", (agents.Scripted,), budgets))
    await async_client.aforce_login(staff)
    await async_client.post(f"{THREADS}t/approvals/{interrupt['id']}/", {"decision": "approve"})
    await socket.until("TEXT_MESSAGE_CONTENT")

    await crash(hub)
    gate.touch()

    assert (await socket.until())[-1]["willRetry"] is True
    assert (await socket.until())[-1]["type"] == "RUN_FINISHED"
    assert await ToolRun.objects.acount() == 1


async def test_everyone_sees_the_arguments_that_ran(connect):
    socket = await connect()
    interrupt = await paused(socket)

    await socket.answer(interrupt, approved=True, editedArgs={"label": "b", "amount": 7})

    for thread in [await socket.receive(), (await connect()).thread]:
        assert thread["messages"][1]["toolCalls"][0]["function"]["arguments"] == (
            '{"label":"b","amount":7}'
        )
    assert parts_of(agents.requests[-1], "tool-call")[0].args_as_dict()["label"] == "b"
    assert '"label":"a"' in (await Approval.objects.aget()).arguments


@pytest.mark.parametrize(
    ("edit", "named"),
    [({"label": "b", "amout": 7}, "amout"), ({"label": 1}, "label"), ({}, "label")],
)
async def test_a_bad_edit_is_refused_and_the_approval_stays_open(connect, edit, named):
    socket = await connect()
    interrupt = await paused(socket)

    [refusal] = await socket.answer(interrupt, approved=True, editedArgs=edit)

    assert refusal["code"] == "invalid" and named in refusal["message"]
    assert "refunded 1" in str(await socket.answer(interrupt, approved=True))


async def test_the_tool_gets_back_the_metadata_that_it_asked_with(connect, use_agent):
    use_agent(agent := Agent(agents.model))

    @agent.tool
    def refund(ctx: RunContext, label: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired(metadata={"quote": "Q-7"})
        return ctx.tool_call_metadata["quote"]

    socket = await connect()
    await socket.answer(await paused(socket), approved=True)

    assert parts_of(await stored_messages(), "tool-return")[0].content == "Q-7"


@pytest.mark.parametrize(("amount", "withdrawn"), [(500, True), (5, None)])
async def test_a_request_for_staff_that_its_owner_takes_back_is_withdrawn(
    connect, amount, withdrawn
):
    socket = await connect()

    frames = await socket.answer(await paused(socket, amount=amount), approved=False)

    [live] = [frame for frame in frames if frame["type"] == "TOOL_CALL_RESULT"]
    reloaded = (await connect()).thread["messages"][2]
    assert [m.get("metadata", {}).get("withdrawn") for m in [live, reloaded]] == [withdrawn] * 2
