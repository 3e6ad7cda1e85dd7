"""A process dies after a site's store has saved a run's messages, and before its row is closed."""

import asyncio

import pytest

from conversation_kit.models import Approval, Run
from conversation_kit.stores import InMemoryConversationStore, get_store
from tests.accounts.models import ToolRun
from tests.support import agents
from tests.support.agents import call, say, script
from tests.support.crashes import crash
from tests.support.sockets import text_of
from tests.support.stored import parts_of, stored_messages, words_of

SEED = [
    {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Earlier"}]},
    {"kind": "response", "parts": [{"part_kind": "text", "content": "Noted"}]},
]


@pytest.fixture
def ask_and_crash(connect, hub, settings, monkeypatch):
    settings.CONVERSATION_KIT_STORE = "conversation_kit.stores.InMemoryConversationStore"

    async def ask_and_crash(socket, **frame):
        saved = asyncio.Event()

        async def save_and_hang(thread_id, text):
            await InMemoryConversationStore.save(get_store(), thread_id, text)
            saved.set()
            await asyncio.Future()

        with monkeypatch.context() as patch:
            patch.setattr(get_store(), "save", save_and_hang)
            await socket.send(frame)
            await saved.wait()
        await crash(hub)
        return await socket.until()

    return ask_and_crash


@pytest.mark.parametrize("retry", [True, False])
async def test_a_saved_answer_is_finished_and_not_paid_for_again(connect, ask_and_crash, retry):
    frames = await ask_and_crash(await connect(), prompt="Hi", retry=retry)

    assert frames[-1]["type"] == "RUN_FINISHED"
    assert text_of(frames) == "You said: Hi"
    run = await Run.objects.aget()
    assert (run.status, run.error_code, len(agents.requests)) == ("finished", "", 1)
    assert words_of(await stored_messages()) == ["Hi", "You said: Hi"]


async def test_a_saved_failure_keeps_its_cause(connect, ask_and_crash):
    frames = await ask_and_crash(
        await connect(), prompt=script(say("Half"), ["fail", "Broken"]), retry=True
    )

    assert frames[-1]["code"] == "agent_error"
    run = await Run.objects.aget()
    assert (run.status, run.error_code) == ("failed", "agent_error")


@pytest.mark.parametrize("before", ["nothing", "a seed", "an answer", "the answer that it edits"])
async def test_a_saved_pause_is_asked_for_again(connect, ask_and_crash, before):
    socket, prompt = await connect(), script(call("refund", label="a"))
    fields, earlier = {}, []
    if before == "a seed":
        fields, earlier = {"history": SEED}, ["Earlier", "Noted"]
    elif before == "an answer":
        earlier = ["Hi", text_of(await socket.ask("Hi"))]
    elif before == "the answer that it edits":
        await socket.ask("Hi")
        fields = {"replace": (await connect()).thread["messages"][0]["id"]}

    frames = await ask_and_crash(socket, prompt=prompt, retry=True, **fields)

    assert frames[-1].get("willRetry")
    [interrupt] = (await socket.until())[-1]["outcome"]["interrupts"]
    entry = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}
    await socket.send({"resume": [entry]})
    await socket.until("RUN_FINISHED")
    stored = await stored_messages()
    assert words_of(stored) == [*earlier, prompt, "Done."]
    assert len(parts_of(stored, "tool-call")) == await ToolRun.objects.acount() == 1


async def test_without_retries_the_call_of_a_saved_pause_is_closed(connect, ask_and_crash):
    frames = await ask_and_crash(await connect(), prompt=script(call("refund", label="a")))

    assert frames[-1]["code"] == "interrupted"
    kinds = [
        part.part_kind for part in parts_of(await stored_messages(), "tool-call", "tool-return")
    ]
    assert kinds == ["tool-call", "tool-return"]
    assert not await Approval.objects.aexists()
