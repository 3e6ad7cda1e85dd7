"""Streams that just end, fall silent or are odd, on each provider's own SDK."""

import asyncio
import json

import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import NativeToolReturnPart

from conversation_kit.history import transcript
from conversation_kit.models import Run
from tests.support.sockets import text_of

from . import At, Call, End, Hold, Raw, Search, Think, other_sdks
from .conftest import only, sent, shop_agent

# Not all SDKs let a connection go that is closed under them.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def use_sdk(provider, use_agent, ran, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return lambda name: use_agent(shop_agent(other_sdks.model_for(name, provider.url), ran))


@only("openai-chat")
@pytest.mark.parametrize("name", other_sdks.NAMES)
def test_a_stream_is_whole_only_if_it_says_so(provider, use_sdk, ask, name):
    use_sdk(name)
    provider.script(*(other_sdks.words(name, "Only if", ends) for ends in [False, True]))

    assert [ask("First"), ask("Second")] == ["model_connection", "Only if"]


@pytest.mark.parametrize("said", [[Think("So"), End(), Think()], [Call("look_up"), End()]])
def test_nothing_comes_of_a_stream_that_ends_before_its_words(provider, ask, ran, said):
    provider.script(said)

    assert ask("First") == "model_connection"

    assert not ran and len(provider.requests) == 1


@only("openai-chat")
@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("groq", Raw(b"")),
        (
            "bedrock",
            Raw(b"{}", "application/json", 424, {"x-amzn-errortype": "ModelErrorException"}),
        ),
    ],
)
async def test_pydantic_ais_classes_say_what_passes(provider, use_sdk, connect, name, fault):
    use_sdk(name)
    provider.script(fault, other_sdks.words(name, "Hello", ends=True))

    assert (await (socket := await connect()).ask("Hi", retry=True))[-1]["willRetry"]

    assert text_of(await socket.until()) == "Hello"


@only("openai-chat")
def test_a_signature_that_follows_its_call_is_sent_back(provider, use_sdk, ask):
    use_sdk("openrouter")
    function = {"name": "look_up", "arguments": "{}"}
    call = {"tool_calls": [{"index": 0, "id": "c", "type": "function", "function": function}]}
    signed = {"type": "reasoning.encrypted", "data": "SIGNED", "format": "google-gemini-v1"}
    provider.script(
        other_sdks.chat_stream(call, {"reasoning_details": [signed]}, ends="tool_calls"),
        other_sdks.words("openrouter", "Found", ends=True),
    )

    assert ask("Look") == "Found"

    assert "SIGNED" in sent(provider)


@only("anthropic", "openai-chat")
@pytest.mark.parametrize("reply", [[At(0, Hold()), "Never"], ["Half", Hold(), "way"]])
async def test_silence_is_a_passing_fault(provider, connect, settings, reply):
    await (socket := await connect()).ask("Let the SDK load")
    settings.CONVERSATION_KIT_MAX_SILENCE_SECONDS = 0.5
    provider.default = reply

    *_, last = await socket.ask("Hi")

    assert (last["code"], (await Run.objects.alatest("pk")).status) == (
        "model_connection",
        "failed",
    )
    settings.CONVERSATION_KIT_MAX_SILENCE_SECONDS = 60
    provider.default = ["Hello"]
    assert text_of(await socket.ask("Again")) == "Hello"


@only("openai-responses")
async def test_time_in_tools_is_no_silence(provider, connect, use_agent, settings):
    async def slowly():
        await asyncio.sleep(4.3)

    use_agent(Agent(provider.model(), tools=[slowly], model_settings={"first_event_timeout": 60}))
    await (socket := await connect()).ask("Let the SDK load")
    settings.CONVERSATION_KIT_MAX_SILENCE_SECONDS = 4  # Longer than a busy machine stalls.
    provider.script([Search(hold := Hold()), Call("slowly")])
    await socket.send({"prompt": "Hi"})
    await hold.reached()
    await asyncio.sleep(4.3)
    hold.release()

    assert (await socket.until())[-1]["type"] == "RUN_FINISHED"


def test_what_a_providers_tool_encrypts_for_it_is_shown_to_nobody():
    found = [{"title": "Kettles", "encrypted_content": "blob"}]

    entry = transcript.entry_for(NativeToolReturnPart("web_search", found, "c"))

    assert json.loads(entry.text) == [{"title": "Kettles"}]
