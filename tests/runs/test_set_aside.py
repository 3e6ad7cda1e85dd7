"""A call that waits for staff or for a job does not hold the chat."""

import asyncio
from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async
from django.db.models import F
from pydantic_ai import Agent, CallDeferred, RunContext
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from conversation_kit import chat, runs
from conversation_kit.access import policy
from conversation_kit.assistants import Assistant
from conversation_kit.exceptions import RunFailed
from conversation_kit.models import Approval, Run
from conversation_kit.requests import Decision, RunRequest
from conversation_kit.transports.python import calls
from tests.support.crashes import crash
from tests.support.sockets import text_of
from tests.support.stored import eventually, is_idle, parts_of, stored_messages


class Shop:
    """Its model calls the tool that a prompt names, always under one id, and repeats results."""

    def __init__(self):
        self.refunds, self.requests, self.hold_deps = [], [], None
        self.may_answer, self.may_refund = asyncio.Event(), asyncio.Event()
        self.may_refund.set()
        self.is_down = False
        self.agent = agent = Agent(FunctionModel(stream_function=self.model))
        agent.tool_plain(name="confirm", requires_approval=True)(lambda: "confirmed")

        @agent.tool_plain(requires_approval=True)
        async def refund(amount: int = 500) -> str:
            self.refunds.append(amount)
            await self.may_refund.wait()
            return f"refunded {amount}"

        @agent.tool(ui_visibility="redacted")
        def report(ctx: RunContext[None]) -> str:
            raise CallDeferred

    async def model(self, messages, info):
        self.requests.append(messages)
        if self.is_down:
            raise RuntimeError("Down")
        last = parts_of(messages[-1:], "user-prompt", "tool-return")[-1]
        if last.part_kind == "tool-return":
            yield f"Result: {last.content}"
        elif last.content in {"refund", "report", "confirm"}:
            yield {0: DeltaToolCall(last.content, "{}", tool_call_id="call_0")}
        else:
            yield f"Answer: {last.content}"
            if last.content == "slowly":
                await self.may_answer.wait()

    @property
    def told(self):
        return [part.content for part in parts_of(self.requests[-1], "tool-return")]


@pytest.fixture
async def shop(use_agent):
    shop = Shop()

    class Support(Assistant):
        agent = shop.agent

        def can_approve(self, user, call):
            return user.is_staff or call.name == "confirm"

        async def get_deps(self, request):
            if held := shop.hold_deps:
                shop.hold_deps = None
                held.set()
                await asyncio.Future()

    use_agent(Support)
    return shop


@pytest.fixture
async def refund(shop, connect):
    """The id of an approval that waits for staff, and that the chat has gone on from."""
    socket = await connect()
    [asked] = (await socket.ask("refund"))[-1]["outcome"]["interrupts"]
    frames = await socket.ask("A person, please", ifBusy="queue")
    assert text_of(frames) == "Answer: A person, please"
    assert frames[-1]["outcome"] == {"type": "success"}
    asked["metadata"]["setAside"] = True
    assert (await socket.receive())["interrupts"] == [asked]
    return asked["id"]


async def shown(connect):
    messages = (await connect()).thread["messages"]
    return [m.get("error") or m.get("content") or "call" for m in messages]


async def test_the_model_knows_that_it_waits_and_tells_the_result(
    any_store, shop, refund, connect, staff
):
    assert "still waits" in shop.told[0] and not shop.refunds

    answer = await chat.aapprove("t", refund, by=staff, arguments={"amount": 7})

    assert (answer.text, shop.refunds) == ("Result: refunded 7", [7])
    assert await shown(connect) == [
        *["refund", "call", "later", "A person, please", "Answer: A person, please"],
        *["call", "refunded 7", "Result: refunded 7"],
    ]
    assert [call.args_as_dict() for call in parts_of(await stored_messages(), "tool-call")] == [
        {},
        {"amount": 7},
    ]
    assert not (await connect()).thread["interrupts"]


async def test_a_denial_is_told_too(shop, refund, staff):
    assert (await chat.adeny("t", refund, by=staff, reason="Too old")).text.endswith("Too old")
    assert not shop.refunds


async def test_a_prompt_that_waited_behind_the_answer_goes_on(shop, connect):
    socket = await connect()
    await socket.send({"prompt": "slowly"})
    for prompt in ["refund", "Thanks"]:
        await socket.send({"prompt": prompt, "ifBusy": "queue"})
        await socket.until("queued")

    shop.may_answer.set()

    await eventually(is_idle)
    assert (await shown(connect))[-1] == "Answer: Thanks"
    assert (await Approval.objects.aget()).decision == "open"


@pytest.mark.parametrize("if_busy", ["queue", "refuse"])
async def test_no_prompt_orphans_a_job_whose_result_waits_for_a_live_answer(shop, connect, if_busy):
    socket = await connect()
    await socket.ask("report")
    await socket.send({"prompt": "slowly", "ifBusy": if_busy})
    await socket.until("TEXT_MESSAGE_CONTENT")

    resolving = asyncio.create_task(chat.aresolve("t", "call_0", "12 pages"))
    await asyncio.sleep(0.3)
    shop.may_answer.set()

    assert (await resolving).text == "Result: 12 pages"
    assert await shown(connect) == [
        *["report", "call", "later", "slowly", "Answer: slowly"],
        *["call", "[REDACTED]", "Result: 12 pages"],
    ]


async def test_saying_no_to_ones_own_approval_leaves_it_open(shop, refund, connect, staff):
    await (await connect()).ask("confirm")

    await (await connect()).ask("No, do not")

    assert "sent a new message" in shop.told[-1]
    assert (await chat.aapprove("t", refund, by=staff)).text == "Result: refunded 500"


async def test_its_result_passes_a_later_pause_which_stays_open(shop, refund, connect, staff, user):
    [own] = (await (await connect()).ask("confirm"))[-1]["outcome"]["interrupts"]

    assert (await chat.aapprove("t", refund, by=staff)).text == "Result: refunded 500"

    assert (await chat.aapprove("t", own["id"], by=user)).text == "Result: confirmed"
    assert shop.refunds == [500]


async def test_a_crash_before_the_call_begins_loses_no_decision(shop, refund, connect, hub):
    shop.hold_deps = held = asyncio.Event()
    socket = await connect()
    await socket.send({"resume": [{"interruptId": refund, "status": "cancelled"}], "retry": True})
    await held.wait()

    await crash(hub)

    await eventually(lambda: is_idle() and Run.objects.filter(attempt=2).exists())
    assert (await shown(connect))[-3:-1] == ["call", "denied"]
    assert "withdrew the request" in shop.told[-1]


async def test_editing_its_question_withdraws_it(shop, refund, connect):
    socket = await connect()

    await socket.ask("Never mind", replace=socket.thread["messages"][0]["id"])

    assert (await Approval.objects.aget()).decision == "denied"


async def test_a_regeneration_keeps_its_result_and_answers_the_question(
    shop, refund, connect, staff
):
    await chat.aapprove("t", refund, by=staff)
    socket = await connect()

    frames = await socket.ask("", replace=socket.thread["messages"][3]["id"])

    assert text_of(frames) == "Answer: A person, please"
    assert shop.told[-1] == "refunded 500" and shop.refunds == [500]


async def test_an_edit_above_an_approved_call_tells_it_as_done_earlier(shop, connect, staff):
    socket = await connect()
    await socket.ask("Hello")
    [asked] = (await socket.ask("refund"))[-1]["outcome"]["interrupts"]
    await chat.aapprove("t", asked["id"], by=staff)
    socket = await connect()

    frames = await socket.ask("Opening hours?", replace=socket.thread["messages"][0]["id"])

    assert [message.get("content") for message in frames[0]["messages"]] == [None, "refunded 500"]
    assert frames[0]["messages"][1]["metadata"]["notes"][0]["code"] == "done_earlier"
    assert "TOOL_CALL_START" not in [frame["type"] for frame in frames]
    assert shop.told == ["refunded 500"]
    done = ["call", "refunded 500", "Opening hours?", "Answer: Opening hours?"]
    assert await shown(connect) == done


async def test_a_late_call_that_a_crash_cuts_is_not_run_again(shop, refund, connect, hub, staff):
    shop.may_refund.clear()
    decision = Decision(interrupt_id=refund, approved=True, arguments={"amount": 7})
    owner = await sync_to_async(policy.owner_of)("t")
    await runs.start(
        RunRequest(thread_id="t", identity=owner, approver=staff, decisions=[decision], retry=True)
    )
    await eventually(lambda: shop.refunds)

    await crash(hub)

    await eventually(is_idle)
    assert shop.refunds == [7] and (await shown(connect))[-2:] == ["call", "interrupted"]


async def test_a_late_result_outlives_a_stop_before_the_model(shop, connect, hub):
    socket = await connect()
    await socket.ask("report")
    await socket.ask("Hello")
    shop.hold_deps = held = asyncio.Event()
    resolving = asyncio.create_task(chat.aresolve("t", "call_0", "12 pages"))
    await held.wait()

    await socket.send({"type": "stop"})

    assert (await resolving).outcome == "cancelled"
    assert parts_of(await stored_messages(), "tool-return")[-1].content == "12 pages"


async def test_a_later_attempt_at_an_edit_above_an_approved_call_has_its_question(
    shop, connect, staff, hub
):
    [asked] = (await (await connect()).ask("refund"))[-1]["outcome"]["interrupts"]
    await chat.aapprove("t", asked["id"], by=staff)
    socket = await connect()
    shop.hold_deps = held = asyncio.Event()
    first = socket.thread["messages"][0]["id"]
    await socket.send({"prompt": "Opening hours?", "replace": first, "retry": True})
    await held.wait()

    await crash(hub)

    await eventually(lambda: is_idle() and Run.objects.filter(attempt=2).exists())
    done = ["call", "refunded 500", "Opening hours?", "Answer: Opening hours?"]
    assert await shown(connect) == done


async def test_a_call_that_a_crash_cuts_is_not_taken_for_one_that_waits_under_its_id(
    shop, refund, connect, hub, staff
):
    await (await connect()).ask("report")
    shop.may_refund.clear()
    decision = Decision(interrupt_id=refund, approved=True)
    owner = await sync_to_async(policy.owner_of)("t")
    await runs.start(
        RunRequest(thread_id="t", identity=owner, approver=staff, decisions=[decision])
    )
    await eventually(lambda: shop.refunds)

    await crash(hub)

    await eventually(is_idle)
    assert "may or may not" in parts_of(await stored_messages(), "tool-return")[-1].content


@pytest.mark.parametrize("is_late", [False, True])
async def test_a_later_attempt_goes_by_its_own_decision_whatever_the_clocks_say(
    shop, connect, hub, staff, is_late
):
    socket = await connect()
    [first] = (await socket.ask("refund"))[-1]["outcome"]["interrupts"]
    await chat.aapprove("t", first["id"], by=staff)
    await Approval.objects.aupdate(decided_at=F("decided_at") + timedelta(minutes=1))
    [second] = (await (await connect()).ask("refund"))[-1]["outcome"]["interrupts"]
    if is_late:
        await (await connect()).ask("report", ifBusy="queue")
    shop.hold_deps = held = asyncio.Event()
    denial = {"interruptId": second["id"], "status": "cancelled"}
    await socket.send({"resume": [denial], "retry": True})
    await held.wait()

    await crash(hub)

    await eventually(lambda: is_idle() and Run.objects.filter(attempt=2).exists())
    assert shop.refunds == [500] and "withdrew the request" in shop.told[-1]


async def test_editing_a_later_question_withdraws_nothing_that_shares_its_calls_id(
    shop, refund, connect
):
    await (await connect()).ask("report")
    await (await connect()).ask("Thanks")
    socket = await connect()
    [question] = [m for m in socket.thread["messages"] if m.get("content") == "report"]

    await socket.ask("Never mind", replace=question["id"])

    assert (await Approval.objects.aget(key=refund)).decision == "open"


async def test_trying_in_vain_to_tell_a_result_costs_no_finished_answer(
    shop, refund, connect, staff
):
    shop.is_down = True
    with pytest.raises(RunFailed):
        await chat.aapprove("t", refund, by=staff)
    socket, before = await connect(), await shown(connect)

    await socket.ask("", replace=socket.thread["messages"][3]["id"])

    assert "Answer: A person, please" in before and await shown(connect) == before


async def test_a_result_waits_again_if_a_prompt_gets_in_first(shop, connect, monkeypatch):
    socket = await connect()
    await socket.ask("report")
    start, query = runs.start, calls.in_database_thread

    async def look_and_let_the_answer_end(*args):
        found = await query(*args)
        shop.may_answer.set()
        return found

    async def overtaken(request):
        monkeypatch.setattr(runs, "start", start)
        await socket.send({"prompt": "slowly"})
        await socket.until("TEXT_MESSAGE_CONTENT")
        monkeypatch.setattr(calls, "in_database_thread", look_and_let_the_answer_end)
        return await start(request)

    monkeypatch.setattr(runs, "start", overtaken)

    assert (await chat.aresolve("t", "call_0", "12 pages")).text == "Result: 12 pages"
