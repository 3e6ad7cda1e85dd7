"""Titles that a model writes."""

import asyncio
from types import SimpleNamespace

import pytest
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from conversation_kit import chat
from conversation_kit.models import Run, Spend, Thread
from conversation_kit.testing import Script
from tests.support.agents import Scripted, call, say, script
from tests.support.stored import eventually


@pytest.fixture
def namer(use_agent):
    namer = SimpleNamespace(asked=[], go=asyncio.Event(), reply='"**Late parcel**"\nAnything else?')

    async def name(messages, info):
        namer.asked.append(messages[0].parts[0].content)
        await namer.go.wait()
        if isinstance(namer.reply, Exception):
            raise namer.reply
        usage = RequestUsage(input_tokens=30, output_tokens=3)
        return ModelResponse([TextPart(namer.reply)], usage=usage)

    class Titled(Scripted):
        title_model = FunctionModel(name, model_name="namer")

    use_agent(Titled)
    return namer


async def test_it_follows_the_first_answer_and_is_shown_and_counted(namer, connect, user):
    socket = await connect()
    await socket.ask(script(call("private"), say("It is late.")))
    await socket.ask("And meanwhile?")

    namer.go.set()

    assert await socket.receive() == {"type": "title", "title": "Late parcel"}
    assert (await connect()).thread["title"] == "Late parcel"
    [question] = namer.asked
    assert question.endswith("Answer: It is late.") and "private result" not in question
    spend = await Spend.objects.aget(owner=user, thread="t", runs=0)
    assert (spend.model, spend.input_tokens, await Run.objects.acount()) == ("namer", 30, 2)


async def test_it_replaces_the_title_that_an_opening_post_gave(namer, hub, user):
    await chat.apost("t", "Your parcel has shipped", user=user)
    namer.go.set()

    await chat.aask("t", "It has not come", user=user)

    await eventually(Thread.objects.filter(title="Late parcel").exists)


@pytest.mark.parametrize(
    "reply",
    [
        "Six words at most.\n</think>\n\nLate parcel",
        "<think>Six words at most.</think>Late parcel",
        "Here is a title: **Late parcel**",
        'Here is a title:\n\n"Late parcel"',
    ],
)
async def test_what_a_model_writes_before_its_title_is_none(namer, connect, reply):
    socket, namer.reply = await connect(), reply
    await socket.ask("Where is it?")

    namer.go.set()

    assert await socket.receive() == {"type": "title", "title": "Late parcel"}


@pytest.mark.parametrize("meanwhile", ["renamed", "set by the site", "deleted"])
async def test_what_happened_meanwhile_stands(namer, hub, user, async_client, meanwhile):
    await chat.aask("t", "Hi", user=user)
    await eventually(lambda: namer.asked)
    await async_client.aforce_login(user)
    if meanwhile == "renamed":
        await async_client.patch("/chat/threads/t/", {"title": "Hi"}, "application/json")
    elif meanwhile == "deleted":
        await async_client.delete("/chat/threads/t/")
    else:
        await Thread.objects.aupdate(title="HI")

    namer.go.set()

    await eventually(Spend.objects.filter(owner=user, runs=0).exists)
    await asyncio.sleep(0.1)
    assert not await Thread.objects.filter(title_by="model").aexists()


async def test_a_failure_is_only_logged(namer, connect, caplog):
    namer.reply = RuntimeError("No title today")
    namer.go.set()
    socket = await connect()

    await socket.ask("Hi")

    await eventually(lambda: "No title today" in caplog.text)
    assert await socket.quiet() and (await Thread.objects.aget()).title == "Hi"


async def test_a_script_has_no_titles(namer, hub, user):
    async with Script("One", "Two"):
        answers = [(await chat.aask("t", "Hi", user=user)).text for _ in range(2)]

    assert (answers, namer.asked) == (["One", "Two"], [])
