"""Bad frames are refused with their cause. The socket stays open, and nothing changes."""

import json

import pydantic_ai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conversation_kit.exceptions import Refused
from conversation_kit.identity import Identity
from conversation_kit.models import ArchivedTurn, Run, Thread
from conversation_kit.requests import RunRequest
from conversation_kit.transports.ag_ui import decoder, encoder
from tests.support import agents
from tests.support.sockets import text_of, types_of
from tests.support.stored import stored_messages, words_of


def full(*messages, **fields):
    numbered = [{"id": f"c{n}", **message} for n, message in enumerate(messages)]
    return {"threadId": "t", "runId": "r", "messages": numbered, **fields}


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def image(**source):
    return user([{"type": "image", "source": source}])


# From 2.84, Pydantic AI names this cause itself.
NAMES_BAD_BASE64 = int(pydantic_ai.__version__.split(".")[1]) >= 84
BAD_BASE64 = "must be base64-encoded" if NAMES_BAD_BASE64 else "cannot be read"

BAD_FRAMES = [
    (b'{"prompt": "hi"}', "binary"),
    (b"", "binary"),
    ("", "empty"),
    ("{", "not valid JSON"),
    ('["prompt"]', "not a JSON object"),
    ("[" * 100_000, "nested"),
    ('{"prompt": "hi", "x": ' + "[" * 80 + "]" * 80 + "}", "nested"),
    ('{"prompt": ' + "9" * 5000 + "}", "not valid JSON"),
    ({}, "neither"),
    ({"type": "RUN_FINISHED"}, "type"),
    ({"type": ["stop"]}, "type"),
    ({"type": "stop", "runId": 7}, "runId"),
    ({"prompt": ""}, "empty"),
    ({"prompt": " \n"}, "empty"),
    ({"prompt": None}, "prompt"),
    ({"prompt": ["hi"]}, "prompt"),
    ({"prompt": "hi", "runId": ""}, "runId"),
    ({"prompt": "hi", "runId": "a\0b"}, "runId"),
    ({"prompt": "hi", "runId": "x" * 129}, "runId"),
    ({"prompt": "hi", "history": "text"}, "history"),
    ({"prompt": "hi", "history": [{"role": "user"}]}, "kind"),
    ({"prompt": "hi", "attachments": ["7"]}, "attachments"),
    ({"prompt": "hi", "attachments": ["0" * 32]}, "not found"),
    ({"replace": "nothing"}, "not in this chat"),
    ({"resume": [{"interruptId": "x", "status": "resolved", "payload": {"approved": 1}}]}, "bool"),
    ({"resume": [{"interruptId": "x", "status": "cancelled"}]}, "not open"),
    ({"messages": []}, "required"),
    (full(), "no new message"),
    (full(user("")), "no new message"),
    (full(user("hi"), {"role": "assistant", "content": "hello"}), "no new message"),
    (full({"role": "wizard", "content": "hi"}), "messages"),
    (full(user("hi"), threadId="other"), "threadId"),
    (full(image(type="data", value="not base64!", mimeType="image/png")), BAD_BASE64),
    (full(image(type="url", value="file:///nothing.png")), "no new message"),
]


async def test_bad_frames(connect, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    socket = await connect()
    for frame, cause in BAD_FRAMES:
        await socket.send_raw(json.dumps(frame) if isinstance(frame, dict) else frame)
        refusal = await socket.receive()
        assert (refusal["type"], refusal.get("code")) == ("refused", "invalid"), frame
        assert cause in refusal["message"], frame

    assert not await Thread.objects.aexists()
    assert text_of(await socket.ask("still here")) == "You said: still here"


async def test_a_refusal_names_its_run_and_reaches_one_socket(connect):
    asking, other = await connect(), await connect()

    assert (await asking.ask("", runId="mine"))[0]["runId"] == "mine"
    assert await other.quiet()


async def test_a_request_over_the_limit(connect, settings):
    settings.CONVERSATION_KIT_MAX_REQUEST_BYTES = 100

    assert (await (await connect()).ask("x" * 100))[0]["code"] == "too_large"


KEYS = "prompt history messages resume role content parts kind part_kind id type source value"
WORDS = st.sampled_from([*KEYS.split(), "user", "assistant", "tool", "request", "text", "\ud83d"])
JSON = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.dictionaries(WORDS, JSON))
def test_any_object_is_decoded_or_refused(data):
    blank = RunRequest(thread_id="t", identity=Identity())
    text = json.dumps({"threadId": "t", "runId": "r", **data})
    try:
        assert decoder.decode(decoder.parse(text), blank).run_id == "r"
    except Refused as refusal:
        assert refusal.code == "invalid"


async def send_full(socket, *messages, run_id):
    await socket.send(full(*messages, runId=run_id))
    return await socket.until()


@pytest.mark.parametrize("whole_chat", [True, False])
async def test_each_message_is_stored_once(connect, whole_chat):
    socket = await connect()
    await send_full(socket, user("one"), run_id="1")
    earlier = [user("one"), {"role": "assistant", "content": "You said: one"}]
    frames = await send_full(socket, *earlier * whole_chat, user("two", id="new"), run_id="2")

    assert frames[0]["input"]["messages"] == [{"id": "new", "role": "user", "content": "two"}]
    assert words_of(await stored_messages()) == ["one", "You said: one", "two", "You said: two"]


async def test_a_message_id_used_twice_cuts_nothing(connect):
    socket = await connect()
    await send_full(socket, user("one"), run_id="1")
    await send_full(socket, user("two"), run_id="2")

    assert len({message["id"] for message in (await connect()).thread["messages"]}) == 4


async def test_resending_a_stored_message_regenerates_its_answer(connect, any_store):
    socket = await connect()
    await send_full(socket, user("one"), run_id="1")
    frames = await send_full(socket, user("one"), run_id="2")

    assert types_of(frames)[:2] == ["thread", "RUN_STARTED"]
    assert frames[0]["messages"] == []
    assert words_of(await stored_messages()) == ["one", "You said: one"]
    assert await ArchivedTurn.objects.acount() == 1


async def test_an_edit_replaces_the_rest_and_archives_it(connect, any_store):
    socket = await connect()
    await socket.ask("one")
    second = (await socket.ask("two"))[0]["input"]["messages"][0]["id"]
    await socket.ask("three")
    frames = await socket.ask("2", replace=second)

    assert [message["content"] for message in frames[0]["messages"]] == ["one", "You said: one"]
    assert words_of(agents.requests[-1]) == ["one", "You said: one", "2"]
    assert words_of(await stored_messages()) == ["one", "You said: one", "2", "You said: 2"]
    archived = await ArchivedTurn.objects.aget()
    assert archived.position == 2
    assert "You said: three" in archived.messages


def test_a_frame_is_json_even_with_an_infinite_number():
    assert encoder.encode({"result": float("inf")}) == '{"result":null}'


async def test_a_run_id_is_accepted_once(connect):
    socket = await connect()
    await socket.ask("one", runId="r")

    assert (await socket.ask("one", runId="r"))[0]["code"] == "duplicate"
    assert await Run.objects.acount() == 1
