"""A person takes the chat over, and hands it back."""

import asyncio

import pytest
from asgiref.sync import sync_to_async
from django.db import connections
from django.dispatch import receiver
from pydantic_ai import Agent, RunContext

from conversation_kit import chat, runs, signals
from conversation_kit.assistants import Budget
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.identity import Identity
from conversation_kit.models import Thread
from conversation_kit.requests import RunRequest
from conversation_kit.runs import recovery
from tests.accounts.models import ToolRun
from tests.support import agents
from tests.support.agents import call, hold, say, script
from tests.support.crashes import crash
from tests.support.sockets import text_of, types_of
from tests.support.stored import eventually, is_idle, parts_of, stored_messages, words_of


async def test_from_a_tool_to_a_person_and_back(any_store, connect, user, staff, use_agent):
    use_agent(agent := Agent(agents.model))
    socket, heard = await connect(), []

    @agent.tool
    def get_help(ctx: RunContext) -> None:
        chat.hand_over(ctx.conversation_id, reason="Angry")

    @receiver(signals.handover_changed)
    def hear(thread_id, state, by, **kwargs):
        heard.append((thread_id, state, by))

    async def next_state():
        frame = (await socket.until("handover"))[-1]
        return frame["state"], frame["name"]

    answer = await chat.aask("t", script(call("get_help"), say("Someone will come.")), user=user)
    assert (answer.text, answer.handover) == ("Someone will come.", "waiting")
    assert await next_state() == ("waiting", "")
    assert (await Thread.objects.aget()).handover_reason == "Angry"
    agents.requests.clear()

    tab = await connect()
    assert tab.thread["handover"] == "waiting"
    assert types_of(await tab.ask("Hello?")) == ["RUN_STARTED", "RUN_FINISHED"]
    await chat.atake_over("t", by=staff)
    assert await next_state() == ("taken", "Support")
    await chat.apost("t", "Sorted.", by=staff)
    await chat.ahand_back("t")
    assert await next_state() == ("", "")
    await eventually(is_idle)  # The hub's own sweep may be the one that stores a post.
    assert not agents.requests

    assert (await chat.aask("t", "Thanks")).text == "You said: Thanks"
    asked, replied, _ = words_of(agents.requests[0])[-3:]
    assert asked == "Hello?" and "staff, Support" in replied
    assert heard == [("t", "waiting", None), ("t", "taken", staff), ("t", "", None)]


async def test_two_staff_race_and_one_wins(connect, staff, stranger):
    await (await connect()).ask("Hi")

    def take(person):
        try:
            chat.take_over("t", by=person)
            return person
        except Refused:
            return None
        finally:
            connections.close_all()

    winners = await asyncio.gather(*(asyncio.to_thread(take, p) for p in [staff, stranger]))

    [winner] = filter(None, winners)
    assert (await Thread.objects.aget()).taken_by_id == winner.pk
    await chat.atake_over("t", by=winner)
    with pytest.raises(ThreadNotFound):
        await chat.ahand_over("missing")


async def test_taking_over_stops_the_run_and_stores_what_waits(connect, staff, gate):
    socket = await connect()
    await socket.send({"prompt": script(say("Half"), hold(gate)), "retry": True})
    await socket.until("TEXT_MESSAGE_CONTENT")
    await socket.send({"prompt": "Next", "ifBusy": "queue"})
    await socket.until("queued")

    await chat.atake_over("t", by=staff)

    assert (await socket.until())[-1]["outcome"] == {"type": "cancelled"}
    assert text_of(await socket.until()) == ""
    assert words_of(await stored_messages())[1:] == ["Half", "Next"]


async def test_retries_end(connect, hub, gate):
    socket = await connect()
    await socket.send({"prompt": script(say("Half"), hold(gate)), "retry": True})
    await socket.until("TEXT_MESSAGE_CONTENT")
    await chat.ahand_over("t")

    await crash(hub)

    await eventually(is_idle)
    assert len(agents.requests) == 1
    assert words_of(await stored_messages())[0].startswith("script:")


async def test_rate_limits_hold_but_budgets_do_not(connect, use_agent, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = 2
    budgets = {"get_budgets": lambda self, user: [Budget(period="day", tokens=1)]}
    use_agent(type("Frugal", (agents.Scripted,), budgets))
    socket = await connect()
    await socket.ask("Hi")
    await chat.ahand_over("t")

    codes = [(await socket.ask(prompt))[-1].get("code") for prompt in "ab"]

    assert codes == [None, "rate_limited"]


async def test_an_approval_keeps_and_redoing_is_refused(connect, staff):
    socket = await connect()
    frames = await socket.ask(script(call("refund", label="a")))
    [interrupt], [question] = frames[-1]["outcome"]["interrupts"], frames[0]["input"]["messages"]
    await chat.atake_over("t", by=staff)

    for fields in [{}, {"ifBusy": "queue"}]:
        assert (await socket.ask("Well?", **fields))[-1]["outcome"]["interrupts"] == [interrupt]
    assert (await socket.answer(interrupt, approved=True))[-1]["code"] == "handed_over"
    assert (await socket.ask("", replace=question["id"]))[-1]["code"] == "handed_over"

    await sync_to_async(chat.hand_back)("t")
    assert "refunded 1" in str(await socket.answer(interrupt, approved=True))
    assert await ToolRun.objects.acount() == 1


async def test_regenerating_a_message_to_staff_keeps_the_result_that_came_after_it(connect, staff):
    socket = await connect()
    [asked] = (await socket.ask(script(call("refund", label="a"))))[-1]["outcome"]["interrupts"]
    await chat.ahand_over("t")
    await socket.ask("Anyone?")
    await chat.ahand_back("t")
    await chat.aapprove("t", asked["id"], by=staff)

    for _ in range(2):
        socket = await connect()
        *_, asked_staff = [m["id"] for m in socket.thread["messages"] if m["role"] == "user"]
        *_, ended = await socket.ask("", replace=asked_staff)

        assert ended["type"] == "RUN_FINISHED"
        for messages in [await stored_messages(), agents.requests[-1]]:
            assert [part.content for part in parts_of(messages, "tool-return")] == ["refunded 1"]
    assert await ToolRun.objects.acount() == 1


async def test_the_site_hears_each_message_for_a_person_and_may_answer_it(connect, staff):
    socket, heard = await connect(), []

    @receiver(signals.message_received, sender=Thread)
    def hear(thread_id, text, **kwargs):
        is_stored = text in words_of(chat.get_messages(thread_id))
        chat.post(thread_id, f"Noted: {text}")
        heard.append((text, is_stored))

    await socket.ask("For the assistant")
    await chat.ahand_over("t")
    await socket.ask("Anyone?")
    await eventually(lambda: heard)
    await chat.atake_over("t", by=staff)
    await chat.apost("t", "Yes", by=staff)
    await eventually(is_idle)
    await chat.aask("t", "Good")
    await eventually(lambda: len(heard) == 2 and is_idle())

    assert heard == [("Anyone?", True), ("Good", True)]
    assert words_of(await stored_messages())[-2:] == ["Good", "Noted: Good"]


async def test_a_message_is_heard_though_its_process_died(hub, user, monkeypatch):
    heard = []

    @receiver(signals.message_received)
    def hear(text, **kwargs):
        heard.append(text)

    await chat.aask("t", "Hi", user=user)
    await chat.ahand_over("t")
    with monkeypatch.context() as patch:
        patch.setattr(runs.Runner, "_store", lambda *_: asyncio.Event().wait())
        await runs.start(RunRequest(thread_id="t", identity=Identity(user=user), prompt="Help"))
        await crash(hub)

    await recovery.recover("t", hub.id)  # Unless the hub has been quicker.

    assert await eventually(lambda: heard) == ["Help"]
