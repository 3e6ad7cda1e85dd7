"""Regenerating, editing and retrying lose nothing that the user did not give up."""

import asyncio

import pytest
from asgiref.sync import sync_to_async
from pydantic_ai import Agent, ToolAnnotations
from pydantic_ai.models.function import FunctionModel

from conversation_kit.models import ArchivedTurn, Thread
from tests.support import agents
from tests.support.agents import call, fail, script
from tests.support.http import turn
from tests.support.staffing import add_upload
from tests.support.stored import parts_of, stored_messages, words_of


def said(role, text, message_id="1"):
    return {"id": message_id, "role": role, "content": text}


def prompt_id(frames):
    return frames[0]["input"]["messages"][0]["id"]


async def send(socket, *messages):
    await socket.send(turn("", messages=messages))
    return await socket.until()


@pytest.mark.parametrize("before", [[], [said("system", "Be brief.", "0")]])
async def test_a_client_with_one_id_for_every_message(connect, before):
    socket, prompts = await connect(), ["yes", "no", "maybe", "yes"]

    for prompt in prompts:
        await send(socket, *before, said("user", prompt))

    assert words_of(await stored_messages())[::2] == prompts


async def test_a_whole_chat_that_ends_in_a_changed_question_edits_it(connect):
    socket = await connect()
    for text in "abc":
        await send(socket, said("user", text, text))

    await send(socket, said("user", "a", "a"), said("assistant", "…"), said("user", "B", "b"))

    assert words_of(await stored_messages())[::2] == ["a", "B"]


@pytest.mark.parametrize("how", ["resent", "retried"])
async def test_a_retry_lets_the_model_see_what_its_tools_did(connect, how):
    socket = await connect()
    message = said("user", script(call("whoami"), *([fail()] if how == "retried" else [])))
    await send(socket, message)
    agents.requests.clear()

    await (send(socket, message) if how == "resent" else socket.ask("", replace="1"))

    assert len(parts_of(agents.requests[0], "tool-return")) == 1
    assert len(parts_of(await stored_messages(), "user-prompt")) == 1


async def test_a_regeneration_that_fails_keeps_the_old_answer(any_store, connect, use_agent):
    socket = await connect()
    first = await socket.ask("one")
    await socket.ask("two")

    async def down(messages, info):
        raise ConnectionError
        yield

    use_agent(Agent(FunctionModel(stream_function=down)))
    frames = await socket.ask("", replace=prompt_id(first))

    assert frames[-1]["type"] == "RUN_ERROR"
    assert len((await socket.receive())["messages"]) == len(await stored_messages()) == 4


async def test_an_edit_keeps_its_files_and_renews_an_automatic_title(connect, user):
    old, new = [await sync_to_async(add_upload)(user, name=name) for name in ["old", "new"]]
    socket = await connect()
    first = await socket.ask("My card is 4111", attachments=[str(old.pk)])

    await socket.ask("Compare", replace=prompt_id(first), attachments=[str(new.pk)])

    _, *files = words_of(await stored_messages())[0]
    assert [file.content for file in files] == ["[Attached file: old]", "[Attached file: new]"]
    assert (await Thread.objects.aget()).title == "Compare"


async def test_a_regeneration_stopped_after_three_words_is_archived(connect, use_agent):
    socket = await connect()
    first = await socket.ask("one")
    before = await stored_messages()

    async def slow(messages, info):
        yield "Three new words"
        await asyncio.sleep(60)

    use_agent(Agent(FunctionModel(stream_function=slow)))
    await socket.send({"replace": prompt_id(first)})
    await socket.until("TEXT_MESSAGE_CONTENT")
    await socket.send({"type": "stop"})
    await socket.until()

    assert (await socket.receive())["messages"][-1]["content"] == "You said: one"
    assert await stored_messages() == before
    assert "Three new words" in (await ArchivedTurn.objects.aget(reason="abandoned")).messages


@pytest.mark.parametrize("new_words", ["", "Never mind"])
async def test_an_approved_call_stays_through_every_redo(connect, new_words):
    socket = await connect()
    paused = await socket.ask(script(call("refund", label="a")))
    await socket.answer(paused[-1]["outcome"]["interrupts"][0], approved=True)

    for _ in range(2):
        question = (await connect()).thread["messages"][0]["id"]
        await (await connect()).ask(new_words, replace=question)

    for messages in [agents.requests[-1], await stored_messages()]:
        assert [part.content for part in parts_of(messages, "tool-return")] == ["refunded 1"]
    assert "refunded 1" in [m.get("content") for m in (await connect()).thread["messages"]]


@pytest.mark.parametrize(("destructive", "kept"), [(True, ["done"]), (False, [])])
async def test_so_does_a_destructive_one(connect, use_agent, destructive, kept):
    use_agent(agent := Agent(agents.model))
    agent.tool_plain(name="wipe", annotations=ToolAnnotations(destructive=destructive))(
        lambda: "done"
    )
    socket = await connect()
    first = await socket.ask(script(call("wipe")))

    await socket.ask("Something else", replace=prompt_id(first))

    assert [part.content for part in parts_of(await stored_messages(), "tool-return")] == kept


async def test_a_redo_from_a_stale_view_is_refused(connect):
    desktop = await connect()
    await desktop.ask("one")
    question, answer = (await connect()).thread["messages"]
    await desktop.ask("two")

    frames = await (await connect()).ask("", replace=question["id"], latest=answer["id"])

    assert frames[-1]["code"] == "stale"
    phone = await connect()
    frames = await phone.ask("", replace=question["id"], latest=phone.thread["messages"][3]["id"])
    assert frames[-1]["type"] == "RUN_FINISHED"
