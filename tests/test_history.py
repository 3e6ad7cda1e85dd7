"""Conversations that other code, or an older Pydantic AI, put in the column."""

import base64
import json
from pathlib import Path

import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models.test import TestModel

from conversation_kit import history
from conversation_kit.history import paging, transcript
from conversation_kit.models import ArchivedTurn, Run, Thread
from tests.accounts.models import ToolRun
from tests.support import agents
from tests.support.agents import say, script, wait
from tests.support.sockets import text_of
from tests.support.stored import parts_of, stored_messages, words_of

OLDER = sorted((Path(__file__).parent / "histories").glob("*.json"))


@pytest.fixture
def saved(user):
    return lambda text: Thread.objects.acreate(pk="t", owner=user, conversation=text)


async def column():
    return (await Thread.objects.aget()).conversation


async def test_a_thread_saved_by_a_script_goes_on(connect, saved):
    result = await Agent(TestModel(custom_output_text="Noted.")).run("My order is A-1001")
    await saved(result.all_messages_json().decode())
    socket = await connect()
    await socket.ask("Where is it?")

    assert socket.thread["title"] == "My order is A-1001"
    assert words_of(agents.requests[-1]) == ["My order is A-1001", "Noted.", "Where is it?"]
    assert len(parts_of(agents.requests[-1], "system-prompt")) == 1
    assert (await Thread.objects.aget()).title == "My order is A-1001"


async def test_a_script_continues_a_thread_of_the_kits(connect):
    await (await connect()).ask("one")
    result = await agents.agent.run(
        "two", message_history=await stored_messages(), event_stream_handler=_drain
    )

    assert result.output == "You said: two"


async def _drain(ctx, events):
    async for _ in events:
        pass


@pytest.mark.parametrize("path", OLDER, ids=lambda path: path.stem)
async def test_an_older_history_opens_and_goes_on_unrewritten(connect, saved, path):
    text = path.read_text(encoding="utf-8")
    await saved(text)
    socket = await connect()
    shown = socket.thread["messages"]

    assert shown[-1]["content"] == "عفوًا! 👩‍🔬"
    assert [m.get("error") for m in shown if m["role"] == "tool"] == ["retried", "retried", None]
    assert "You report the weather" not in str(shown)
    png = base64.b64decode(shown[0]["content"][1]["source"]["value"], validate=True)
    assert png.startswith(b"\x89PNG")
    assert b"\xfb\xff" in png
    assert await column() == text

    assert text_of(await socket.ask("more")) == "You said: more"
    assert (await column()).startswith(text.rstrip()[:-1])
    assert (await connect()).thread["messages"][:-2] == shown


@pytest.mark.parametrize("text", ["", " \n", "[]", "[\r\n]\r\n"])
async def test_an_empty_conversation_goes_on(connect, saved, text):
    await saved(text)
    await (await connect()).ask("hi")

    assert words_of(await stored_messages()) == ["hi", "You said: hi"]


async def test_an_indented_conversation_goes_on(connect, saved):
    text = json.dumps(json.loads(OLDER[0].read_bytes()), indent=2).replace("\n", "\r\n") + "\r\n"
    await saved(text)
    await (await connect()).ask("hi")

    assert words_of(await stored_messages())[-3:] == ["عفوًا! 👩‍🔬", "hi", "You said: hi"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"role": "x"', "Invalid JSON"),
        ('[{"role": "user", "content": "secret"}]', "kind"),
        ('[{"kind": "secret", "parts": []}]', "kind"),
        ("null", "array"),
    ],
)
async def test_unreadable_text_is_refused_and_untouched(connect, saved, text, cause):
    await saved(text)
    [refusal] = await (await connect()).ask("hi")

    assert refusal["code"] == "unreadable"
    assert cause in refusal["message"]
    assert "secret" not in refusal["message"]
    assert await column() == text
    assert not await Run.objects.aexists()


async def test_text_that_turns_unreadable_mid_run_is_untouched_too(connect):
    socket = await connect()
    await socket.send({"prompt": script(say("kept"), wait(60))})
    await socket.until("TEXT_MESSAGE_CONTENT")
    await Thread.objects.aupdate(conversation="{")
    await socket.send({"type": "stop"})

    assert (await socket.until())[-1]["code"] == "not_saved"
    assert await column() == "{"
    archived = history.ParsedHistory.parse((await ArchivedTurn.objects.aget()).messages)
    assert words_of(archived.messages)[1:] == ["kept"]


async def test_a_call_that_a_script_left_open_never_runs(connect, saved):
    call = ToolCallPart("record", {"label": "x"})
    await saved(history.dump([ModelRequest.user_text_prompt("hi"), ModelResponse([call])]))

    assert text_of(await (await connect()).ask("again")) == "You said: again"
    assert await ToolRun.objects.acount() == 0


def long_conversation(turns, length):
    return [
        message
        for n in range(turns)
        for message in (
            ModelRequest.user_text_prompt(f"q{n}"),
            ModelResponse([ThinkingPart("x" * length), TextPart(f"a{n}")]),
        )
    ]


@pytest.mark.parametrize(("turns", "length"), [(500, 2000), (6, 200_000)])
async def test_a_long_thread_opens_a_page_at_a_time(connect, saved, turns, length):
    messages = long_conversation(turns, length)
    await saved(history.dump(messages))
    assert len(await column()) > 1_200_000
    frame = (await connect()).thread

    ids, cursor = [message["id"] for message in frame["messages"]], frame["older"]
    assert frame["messages"][-1]["content"] == f"a{turns - 1}"
    assert cursor
    while cursor:
        page = paging.page(messages, cursor)
        ids[:0], cursor = [entry.id for entry in page.entries], page.older
    assert ids == [entry.id for entry in transcript.entries(messages)]
    assert len(set(ids)) == turns * 3


@pytest.mark.parametrize("cursor", ["", "x", "1", "1-2-3", "-1-0"])
def test_a_bad_cursor(cursor):
    with pytest.raises(ValueError):
        paging.page(long_conversation(1, 1), cursor)
