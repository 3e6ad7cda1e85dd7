"""The stand-ins themselves: the real SDKs read them, and each of their rules can fire."""

import asyncio
import base64
import io
import json

import pytest
from PIL import Image
from pydantic_ai import Agent, BinaryContent, ModelAPIError, ModelHTTPError
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelRequest

from . import PROVIDERS, At, Call, Drop, End, Finish, Hold, HttpError, Provider, Think
from .openai_responses import encrypt
from .rules import signature_of


@pytest.fixture(params=PROVIDERS)
def provider(request):
    with Provider(request.param) as provider:
        yield provider


async def respond(provider, *steps, prompt="Hi"):
    provider.script(*[steps] if steps else [])
    async with model_request_stream(provider.model(), [ModelRequest.user_text_prompt(prompt)]) as s:
        async for _ in s:
            pass
    return s.get()


async def test_what_a_stand_in_said_is_accepted_back_by_all(provider):
    agent = Agent(tools=[shout])
    provider.script(
        [Think("a"), Think("b"), "One ", "moment", Call("shout", {"text": "x"})],
        [Think(), Call("shout", {"text": "y"}), Call("shout", {"text": "z"})],
        [Think(), "Done"],
    )
    async with agent.run_stream_events("Hi", model=provider.model()) as events:
        *_, last = [event async for event in events]
    history = last.result.all_messages()

    assert (history[1].thinking, history[1].text, last.result.output) == (
        "ab",
        "One moment",
        "Done",
    )
    assert [part.content for part in history[4].parts] == ["Y", "Z"]
    for name in PROVIDERS:
        with Provider(name) as other:
            async with agent.run_stream(
                "And?", message_history=history, model=other.model()
            ) as run:
                assert await run.get_output() == "Hello there"


def shout(text: str):
    return text.upper()


@pytest.mark.parametrize("reason", ["length", "refusal", "content_filter"])
async def test_finishing_early(provider, reason):
    response = await respond(provider, "Only if", Finish(reason))

    assert response.finish_reason == ("length" if reason == "length" else "content_filter")


async def test_a_call_cut_short(provider):
    response = await respond(provider, Call("shout", {"text": "xyz"}, midway=Finish("length")))

    assert (response.tool_calls[0].args, response.finish_reason) == ('{"text"', "length")


async def test_holding(provider):
    answer = asyncio.create_task(respond(provider, "a", hold := Hold(), "b"))
    await hold.reached()
    assert not (await asyncio.wait([answer], timeout=0.05))[0]
    hold.release()

    assert (await answer).text == "ab"


@pytest.mark.parametrize("steps", [["a", Drop(), "b"], ["a", At(2, Drop())], [At(99, Drop())]])
async def test_dropping(provider, steps):
    with pytest.raises(ModelAPIError):
        await respond(provider, *steps)


async def test_just_ending(provider):
    response = await respond(provider, Think("a"), End(), Think("b"))

    assert response.thinking == "a"
    assert "finish_reason" not in (response.provider_details or {})
    assert not response.parts[0].signature


@pytest.mark.parametrize("status", [400, 401, 429, 500])
async def test_errors(provider, status):
    provider.script(HttpError(status, retry_after=7))

    with pytest.raises(ModelHTTPError) as raised:
        await respond(provider)

    assert raised.value.status_code == status
    assert raised.value.__cause__.response.headers["Retry-After"] == "7"
    assert (len(provider.requests), provider.refusals) == (1, [])


def png(width=1):
    Image.new("1", (width, 1)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("context", "context|too long"),
        ("request_bytes", "Request (too large|exceeds)"),
        ("images", "Too (many|much)"),
        ("image_bytes", "MB"),
    ],
)
@pytest.mark.parametrize("provider", [n for n in PROVIDERS if n != "local"], indirect=True)
async def test_limits(provider, limit, message):
    prompt = ["Look", BinaryContent(png(), media_type="image/png")]
    assert (await respond(provider, prompt=prompt)).text == "Hello there"
    setattr(provider.limits, limit, 0)

    with pytest.raises(ModelAPIError, match=message):
        await respond(provider, prompt=prompt)
    assert len(provider.refusals) == 1


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content, **fields):
    return {"role": "assistant", "content": list(content), **fields}


def text(words):
    return {"type": "text", "text": words}


def image(data, media_type="image/png"):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


HI, SAID = user(text("Hi")), assistant(text("Hello"))
REASONING = {"type": "reasoning", "id": "rs_1", "encrypted_content": encrypt("rs_1")}
MESSAGE = assistant(type="message", id="msg_1_after_rs_1")
CALL = {"type": "function_call", "call_id": "c"}
OUTPUT = {"type": "function_call_output", "call_id": "c"}
CALLS = {"role": "assistant", "tool_calls": [{"id": "c"}]}
TOOL = {"role": "tool", "tool_call_id": "c", "content": ""}
THOUGHT = {"type": "thinking", "thinking": "Hm", "signature": signature_of("Hm")}
USE = {"type": "tool_use", "id": "c", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": "1"}
USED = [assistant(THOUGHT, USE), user(RESULT)]

BROKEN = {
    "openai-responses": [
        ("must be provided", []),
        ("required following item", [HI, REASONING, HI]),
        ("required following item", [HI, REASONING, SAID]),
        ("required following item", [HI, REASONING | {"id": None}, HI]),
        ("required 'reasoning' item", [HI, MESSAGE, HI]),
        ("could not be verified", [REASONING | {"encrypted_content": "x"}, MESSAGE]),
        ("not found", [REASONING | {"encrypted_content": None}, MESSAGE]),
        ("Duplicate item", [REASONING, MESSAGE, REASONING, MESSAGE]),
        ("begins with 'fc'", [CALL | {"id": "toolu_1"}, OUTPUT]),
        ("No tool output", [HI, CALL, HI]),
        ("No tool call", [HI, OUTPUT, CALL]),
        ("unsupported image", [user({"type": "input_image", "image_url": "data:;base64,AAAA"})]),
    ],
    "openai-chat": [
        ("'messages': empty array", []),
        ("content': empty array", [user()]),
        ("tool_calls': empty array", [SAID | {"tool_calls": []}]),
        ("got null", [HI, {"role": "assistant", "content": None}, HI]),
        ("did not have response", [HI, CALLS]),
        ("did not have response", [HI, CALLS, HI, TOOL]),
        ("must be a response", [HI, TOOL]),
        ("must be a response", [HI, CALLS, TOOL, TOOL]),
        ("too long", [CALLS | {"tool_calls": [{"id": "c" * 41}]}]),
    ],
    "local": [
        ("alternate", [HI, HI]),
        ("alternate", [SAID, HI]),
        ("alternate", [HI, SAID, SAID, HI]),
        ("alternate", [HI, CALLS, TOOL, HI]),
        ("come first", [HI, {"role": "system", "content": "x"}]),
        ("one id", [HI, CALLS, TOOL, CALLS, TOOL]),
        ("Only text", [user({"type": "file"})]),
        ("no vision", [user({"type": "image_url"})]),
        ("more room", [user(text("word " * 30_000))]),
    ],
    "anthropic": [
        ("at least one", []),
        ("first message", [SAID, HI]),
        ("prefill", [HI, SAID]),
        ("non-empty content", [HI, assistant(), HI]),
        ("must be non-empty", [user(text(""))]),
        ("non-whitespace", [HI, assistant(text("\n\n")), HI]),
        ("Invalid `signature`", [HI, assistant(THOUGHT | {"signature": ""}, text("x")), HI]),
        ("Invalid `signature`", [HI, assistant(THOUGHT | {"thinking": "H"}, text("x")), HI]),
        ("cannot be `thinking`", [HI, assistant(THOUGHT), HI]),
        ("must start with a thinking", [HI, assistant(USE), user(RESULT)]),
        ("without `tool_result`", [HI, assistant(USE), HI]),
        ("without `tool_result`", [HI, assistant(USE), user(text("x"), RESULT)]),
        ("unexpected `tool_use_id`", [HI, SAID, user(RESULT)]),
        ("single result", [HI, assistant(USE), user(RESULT, RESULT)]),
        ("`is_error`", [HI, assistant(USE), user(RESULT | {"content": "", "is_error": True})]),
        ("must be unique", [HI, *USED, *USED]),
        ("match pattern", [HI, assistant(USE | {"id": "a|b"}), HI]),
        ("valid dictionary", [HI, assistant(USE | {"input": "{"}), HI]),
        ("media_type", [user(image(png(), "image/heic"))]),
        ("Could not process", [user(image(b"text"))]),
        ("does not match", [user(image(png(), "image/jpeg"))]),
        ("8000 pixels", [user(image(png(8001)))]),
        ("2000 pixels", [user(*[image(png(2001))] * 21)]),
    ],
}


@pytest.mark.parametrize(
    ("name", "message", "history"), [(name, *case) for name in BROKEN for case in BROKEN[name]]
)
def test_each_rule_fires(name, message, history):
    request = {"messages": history, "input": history}
    provider = Provider(name)
    reply = provider.reply_to(json.dumps(request | {"thinking": {"type": "enabled"}}))
    provider.server_close()

    assert reply.status == {"not found": 404, "no vision": 500}.get(message, 400)
    assert message in provider.refusals[0]
