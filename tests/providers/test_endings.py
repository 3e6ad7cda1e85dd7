"""However an answer ends, the record says so, and the provider accepts the next request."""

import json

import pytest

from conversation_kit import chat
from conversation_kit.models import ArchivedTurn, PendingWork, Run
from tests.support.crashes import crash
from tests.support.sockets import text_of
from tests.support.stored import parts_of, stored_messages, words_of

from . import Call, Drop, End, Finish, Hold, HttpError, Think


@pytest.mark.parametrize("how", ["stop", "crash"])
@pytest.mark.parametrize("said", [[Think("Private")], [Think("Private"), "\n\n"], ["\n\n"]])
async def test_an_answer_cut_before_any_word(provider, connect, hub, said, how):
    socket = await connect()
    provider.script([*said, Hold(), said[-1]])
    await socket.send({"prompt": "First"})
    await socket.until("REASONING_MESSAGE_CONTENT", "TEXT_MESSAGE_CONTENT")

    await (socket.send({"type": "stop"}) if how == "stop" else crash(hub))
    await socket.until()

    assert text_of(await socket.ask("Second")) == "Hello there"
    assert "Private" not in json.dumps(provider.requests[-1])
    assert not provider.refusals


@pytest.mark.parametrize(
    ("reply", "ending", "cause"),
    [
        (["Only if", Finish("length")], "truncated", None),
        (["Only if", Finish("content_filter")], "failed", "content_filter"),
        (["Only if", End()], "failed", "model_connection"),
        (HttpError(429), "failed", "model_rate_limited"),
    ],
)
async def test_an_ending_reads_the_same_after_a_reload(provider, connect, reply, ending, cause):
    provider.script(reply)

    *_, live = await (await connect()).ask("Can I return it?")

    reloaded = (await connect()).thread["messages"][-1]["metadata"]
    assert reloaded["ending"] == ending == live.get("metadata", {"ending": "failed"})["ending"]
    assert reloaded.get("cause") == cause == live.get("code")
    assert reloaded.get("message") == live.get("message")


async def test_a_blank_answer_is_no_answer(provider, connect):
    provider.default = ["\n\n"]

    assert (await (await connect()).ask("Hi"))[-1]["code"] == "empty_answer"


async def test_python_is_told_of_a_truncated_answer(provider, user, hub):
    provider.script(["Only if", Finish("length")])

    answers = [await chat.aask("t", prompt, user=user) for prompt in ["Hi", "Go on"]]

    assert [answer.truncated for answer in answers] == [True, False]


async def test_retrying_goes_on_from_the_tools_result(provider, connect, ran):
    socket = await connect()
    provider.script([Call("look_up")], *[HttpError(500)] * 3)
    await socket.ask("Where is it?")

    for _ in range(3):
        question = (await connect()).thread["messages"][0]["id"]
        await (await connect()).ask("", replace=question)

    assert words_of(await stored_messages()) == ["Where is it?", "Hello there"]
    assert ran == ["look_up"]
    assert not any("metadata" in message for message in (await connect()).thread["messages"])


@pytest.mark.parametrize(
    "fault", [HttpError(429), HttpError(503), ["Half", Drop()], ["Half", End()]]
)
async def test_a_passing_fault_is_tried_again(provider, connect, ran, fault):
    socket = await connect()
    provider.script([Call("look_up")], fault)

    first = await socket.ask("Where is it?", retry=True, runId="mine")
    redraw, *second = await socket.until()

    assert first[-1]["willRetry"] is True
    assert (redraw["messages"], second[0]["parentRunId"]) == ([], "mine")
    assert (text_of(second), second[-1]["type"]) == ("Hello there", "RUN_FINISHED")
    stored = await stored_messages()
    assert words_of(stored) == ["Where is it?", "Hello there"]
    assert ran == ["look_up"] and len(parts_of(stored, "tool-return")) == 1
    archived = [turn.messages async for turn in ArchivedTurn.objects.all()]
    assert ("Half" in "".join(archived)) == isinstance(fault, list)
    cut, whole = [run async for run in Run.objects.order_by("pk")]
    assert cut.input_tokens >= whole.input_tokens == 10


async def test_retries_run_out(provider, connect):
    socket, provider.default = await connect(), HttpError(503)

    endings = [(await socket.ask("Hi", retry=True))[-1]]
    endings += [(await socket.until())[-1] for _ in range(2)]

    assert [ending.get("willRetry") for ending in endings] == [True, True, None]
    assert words_of(await stored_messages()) == ["Hi"]


@pytest.mark.parametrize("status", [400, 401])
async def test_a_lasting_fault_is_not_tried_again(provider, connect, status):
    provider.script(HttpError(status))

    assert "willRetry" not in (await (await connect()).ask("Hi", retry=True))[-1]


async def test_retry_after_is_kept_and_a_stop_in_the_gap_wins(provider, connect):
    socket = await connect()
    provider.script(HttpError(429, retry_after=300))
    await socket.ask("Hi", retry=True, runId="mine")
    cut, due = await Run.objects.aget(), await PendingWork.objects.aget()
    assert 295 < (due.due_at - cut.finished_at).total_seconds() < 305
    assert (await (await connect()).ask("Too soon"))[-1]["code"] == "busy"

    await socket.send({"type": "stop", "runId": "mine"})

    assert (await socket.until())[-1]["outcome"] == {"type": "cancelled"}
    assert len(provider.requests) == 1
    assert words_of(await stored_messages()) == ["Hi"]
