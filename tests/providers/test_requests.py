"""Whatever is stored, the first request that is made of it is valid, and asks for the cache."""

import itertools
import json

import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import Caching, ProcessHistory
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from conversation_kit import chat
from conversation_kit.assistants import Assistant
from tests.support.sockets import text_of
from tests.support.staffing import save_thread, turn

from . import Call, Hold, HttpError, Provider, Search, Think
from .conftest import notes, only, sent, shop_agent

HELLO = "Hello there"
HOURS = itertools.count()


@only("local")
@pytest.mark.parametrize("before", [[], [[Call("look_up")]]], ids=["first", "after a tool"])
@pytest.mark.parametrize("mishap", [HttpError(503), ["\n\n"], "post"])
def test_the_roles_alternate_after_a_turn_with_no_answer(provider, ask, user, before, mishap):
    for prompt in ["First", "Second"]:
        provider.script(*before)
        provider.default = [HELLO] if mishap == "post" else mishap
        ask(prompt)
        for _ in range(2 * (mishap == "post")):
            chat.post("t", "Shipped.", user=user)
    provider.default = [HELLO]

    assert ask("Third") == HELLO

    assert not provider.refusals and "First" in sent(provider) and "Second" in sent(provider)


@only("local")
def test_the_roles_alternate_when_a_hook_adds_a_message(provider, ask, use_agent):
    remind = ProcessHistory(lambda sent: [*sent, ModelRequest([UserPromptPart("Be brief.")])])
    use_agent(Agent(provider.model(), capabilities=[remind]))

    assert [ask("First"), ask("Second")] == [HELLO] * 2

    assert not provider.refusals and "Be brief." in sent(provider)


@only("local")
def test_pydantic_ais_own_system_messages_move_where_they_are_refused(provider, ask):
    provider.script([Think()])  # So Pydantic AI asks for words.

    assert ask("First") == HELLO
    provider.refusals.clear()
    assert ask("What does <system>this</system> mean?") == HELLO

    assert not provider.refusals and "First" in sent(provider) and notes() == []


@pytest.mark.parametrize("at_once", [False, True], ids=["across turns", "in one response"])
def test_call_ids_that_repeat_are_unique_in_the_request(provider, ask, use_agent, ran, at_once):
    calls = [Call("look_up", {"words": words}, id="look_up:0") for words in [2, 3]]
    with Provider("openai-chat") as careless:
        use_agent(shop_agent(careless.model(), ran))
        for step in [calls] if at_once else [calls[:1], calls[1:]]:
            careless.script(step)
            ask("Look")
    use_agent(shop_agent(provider.model(), ran))

    assert [ask("Sum up"), ask("Again")] == [HELLO] * 2

    assert not provider.refusals
    assert at_once or sent(provider).index('"found found "') < sent(provider).index("found " * 3)


@only("anthropic", "openai-chat")
def test_a_tools_words_part_no_result_from_its_call(provider, ask, user, use_agent, ran):
    agent = shop_agent(provider.model(), ran)
    agent.tool(name="remind")(lambda ctx: ctx.enqueue("Be brief.") and None)
    use_agent(agent)
    provider.script([Call("remind"), Call("refund", {"order": "A-1"})])
    [interrupt] = chat.ask("t", "Refund it", user=user).interrupts

    assert [chat.approve("t", interrupt.id, by=user).text, ask("Thanks")] == [HELLO] * 2

    assert not provider.refusals and "Be brief." in sent(provider)
    assert "refunded A-1" in sent(provider) and "no result" not in sent(provider)


@pytest.mark.parametrize("result", ["never", "later"])
def test_a_call_whose_result_does_not_follow_it(provider, ask, user, ran, result):
    waits = [turn("Refund it")[0], ModelResponse([ToolCallPart("refund", {"order": "A"}, "c1")])]
    late = [*turn("Meanwhile"), ModelRequest([ToolReturnPart("refund", "Paid back", "c1")])]
    save_thread("t", [*waits, *(late if result == "later" else turn("Meanwhile"))], user)

    assert ask("Well?") == HELLO

    assert not provider.refusals and not ran and "no result yet" in sent(provider)
    assert ("Paid back" in sent(provider)) == (result == "later")


@only("openai-responses")
@pytest.mark.parametrize("when", ["during", "after"])
async def test_a_providers_own_call_stays_with_its_reasoning(provider, connect, when):
    socket, hold = await connect(), Hold()
    provider.script([Think(), Search(), "Whole"])
    provider.script(
        [Think(), *([Search(hold)] if when == "during" else [Search(), "So", hold, "!"])]
    )
    await socket.ask("First")
    await socket.send({"prompt": "Second"})
    await socket.until("TOOL_CALL_START" if when == "during" else "TEXT_MESSAGE_CONTENT")
    await socket.send({"type": "stop"})
    await socket.until()

    assert text_of(await socket.ask("Third")) == HELLO

    assert not provider.refusals


@only("anthropic")
@pytest.mark.parametrize(
    ("agent", "assistant", "cached"),
    [
        ({}, {}, True),
        ({}, {"history_window": 2, "history_step": 5}, True),
        ({}, {"history_window": 2}, False),
        ({"instructions": "The same"}, {}, True),
        ({"instructions": lambda: f"It is {next(HOURS)} by the clock"}, {}, False),
        ({"model_settings": {"cache": False}}, {}, False),
        ({"model_settings": {"anthropic_cache": False}}, {}, False),
        ({"capabilities": [Caching(False)]}, {}, False),
    ],
)
def test_the_cache_is_asked_for_where_it_would_be_read(
    provider, ask, use_agent, agent, assistant, cached
):
    use_agent(
        type("Cached", (Assistant,), {"agent": Agent(provider.model(), **agent), **assistant})
    )
    provider.counts_tokens = True

    for number in range(5):
        ask(f"{number}: " + "word " * 1000)

    last = provider.usages[-1]
    assert (last.cache_read > last.input * 0.7, last.cache_written > 0) == (cached, cached)


@only("anthropic")
def test_a_models_own_cache_setting_wins(provider, ask, use_agent):
    model = provider.model()
    use_agent(
        Agent(type(model)(model.model_name, provider=model.provider, settings={"cache": "1h"}))
    )

    ask("Hi")

    assert '"ttl": "1h"' in json.dumps(provider.requests[-1])
