"""Whatever a prompt, a model or a tool says is kept."""

import base64
import threading
from typing import Any

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Permission
from django.utils.translation import gettext_lazy
from pydantic import BaseModel, Field
from pydantic_ai import Agent, ToolReturn
from pydantic_ai.messages import ModelRequest, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from conversation_kit.history import transcript
from conversation_kit.models import Thread
from tests.accounts.models import Account
from tests.support import agents
from tests.support.agents import call, say, script
from tests.support.sockets import text_of
from tests.support.staffing import PNG, THREADS, signed_in
from tests.support.stored import parts_of, stored_messages, words_of

pytestmark = pytest.mark.usefixtures("any_store")


@pytest.mark.parametrize(("sent", "kept"), [("a\0b", "a\0b"), ("half \ud83d", "half \ufffd")])
async def test_odd_characters_in_a_prompt_an_answer_and_a_result(connect, use_agent, sent, kept):
    async def odd(messages, info):
        yield {0: DeltaToolCall("odd", "{}")} if len(messages) == 1 else sent

    agent = Agent(FunctionModel(stream_function=odd))
    agent.tool_plain(name="odd")(lambda: sent)
    use_agent(agent)
    socket = await connect()
    frames = await socket.ask(sent)

    assert frames[-1]["outcome"] == {"type": "success"}
    assert text_of(frames) == kept
    messages = await stored_messages()
    assert words_of(messages) == [kept, kept]
    assert parts_of(messages, "tool-return")[0].content == kept
    assert (await Thread.objects.aget()).title == kept.replace("\0", "\ufffd")


def _circular():
    loop = []
    loop.append(loop)
    return loop


def _deep():
    nested = []
    for _ in range(230):
        nested = [nested]
    return nested


@pytest.mark.parametrize("result", [object, _circular, _deep, lambda: {"lock": threading.Lock()}])
async def test_a_result_that_json_cannot_hold(connect, use_agent, result):
    agent = Agent(agents.model)
    agent.tool_plain(name="odd")(lambda: result())
    use_agent(agent)
    socket = await connect()
    frames = await socket.ask(script(call("odd"), say("after")))

    assert frames[-1]["outcome"] == {"type": "success"}
    assert words_of(await stored_messages())[1:] == ["after"]


class Customer(BaseModel):
    margin: int = Field(exclude=True)
    orders: Any


def _a_permission():
    return Permission.objects.get(codename="read_thread")  # Its repr follows a foreign key.


@pytest.mark.parametrize(
    ("result", "told"),
    [
        (lambda: Account.objects.values("email"), [{"email": "customer@example.com"}]),
        (lambda: Account.objects.values_list("is_staff", flat=True).iterator(), [False]),
        (lambda: Customer(margin=97, orders=Account.objects.none()), {"orders": []}),
        (lambda: {"names": (name for name in "ab")}, {"names": ["a", "b"]}),
        (lambda: {"answer": gettext_lazy("Yes")}, {"answer": "Yes"}),
        (lambda: ToolReturn(Account.objects.none(), metadata=_a_permission()), []),
        (_a_permission, "| Can read the words of a thread>"),
    ],
)
async def test_a_result_made_of_djangos_objects(connect, use_agent, result, told):
    agent = Agent(agents.model)
    agent.tool_plain(name="odd")(lambda: result())
    use_agent(agent)
    frames = await (await connect()).ask(script(call("odd"), say("after")))

    assert frames[-1]["outcome"] == {"type": "success"}
    [part] = parts_of(await stored_messages(), "tool-return")
    assert part.content.endswith(told) if isinstance(told, str) else part.content == told


async def test_what_a_tool_tells_the_model_is_not_the_users_message(connect, use_agent, staff):
    agent = Agent(agents.model)
    agent.tool_plain(name="score")(lambda: ToolReturn("scored", content="Fraud score: 97"))
    use_agent(agent)
    prompt = script(call("score"))
    await (await connect()).ask(prompt)

    socket = await connect()

    [asked] = [message for message in socket.thread["messages"] if message["role"] == "user"]
    assert asked["content"] == prompt
    page = await sync_to_async(lambda: signed_in(staff).get(f"{THREADS}t/change/").text)()
    assert page.count('class="ck-entry ck-user"') == 1
    assert '<div class="ck-plain" dir="auto">Fraud score: 97</div>' in page


@pytest.mark.parametrize(
    ("result", "is_the_users"),
    [
        (ToolReturnPart("score", "scored"), False),
        (ToolReturnPart("score", "No.", outcome="denied"), True),
        (ToolReturnPart("final_result", "Final result processed."), True),
    ],
)
def test_words_beside_a_result_in_a_thread_that_a_script_saved(result, is_the_users):
    entries = transcript.entries([ModelRequest([result, UserPromptPart("Words")])])

    assert ("Words" in [entry.text for entry in entries]) == is_the_users


async def test_an_image_in_a_prompt_comes_back_exact(connect):
    png = PNG + b"\xfb\xff\xfb\xff\xfb\xff"
    source = {"type": "data", "value": base64.b64encode(png).decode(), "mimeType": "image/png"}
    content = [{"type": "text", "text": "look"}, {"type": "image", "source": source}]
    socket = await connect()
    await socket.send(
        {
            "threadId": "t",
            "runId": "r",
            "messages": [{"id": "u", "role": "user", "content": content}],
        }
    )
    await socket.until()

    assert words_of(agents.requests[-1])[0][1].media_type == "image/png"
    assert words_of(await stored_messages())[0][1].data == png
    assert (await connect()).thread["messages"][0] == {
        "id": "u",
        "role": "user",
        "content": content,
    }


async def test_a_huge_answer_and_result_fit_the_frames_and_are_stored_whole(connect, use_agent):
    agent = Agent(agents.model)
    agent.tool_plain(name="big")(lambda: "\x01" * 700_000)
    use_agent(agent)
    frames = await (await connect()).ask(script(call("big"), say("注" * 1000, times=300)))

    assert len(text_of(frames)) == 300_000
    assert len(parts_of(await stored_messages(), "tool-return")[0].content) == 700_000
    assert (await connect()).thread["messages"][-1]["metadata"] == {"clipped": True}
