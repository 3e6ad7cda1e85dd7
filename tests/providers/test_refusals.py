"""A request that a model keeps refusing goes on in a plainer form. An outage costs nothing."""

import json
from datetime import timedelta

import pytest
from django.core.files.base import ContentFile
from pydantic_ai import Agent, BinaryContent
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.fallback import FallbackModel

from conversation_kit import chat, usage
from conversation_kit.agent import lessons, model_requests
from conversation_kit.assistants import Assistant
from tests.support import samples
from tests.support.stored import parts_of, words_of

from . import Call, Finish, HttpError, Provider
from .conftest import is_summary, notes, only, photo, sent, shop_agent

HELLO = "Hello there"


def refusing(words, status=400):
    return lambda request: HttpError(status) if words in json.dumps(request) else [HELLO]


def pdf():
    return ContentFile(samples.pdf(), "terms.pdf")


@only("openai-chat")
@pytest.mark.parametrize("status", [400, 404, 413, 500])
def test_a_photo_that_is_refused_becomes_a_note(provider, ask, status):
    provider.default = refusing("data:image", status)

    assert ask("Is this broken?", photo()) == HELLO

    with_photo = ["data:image" in json.dumps(request) for request in provider.requests]
    repeated = [True, False, True] if status == 500 else []
    assert with_photo == [True, False, True, *repeated, False]
    assert "Is this broken?" in sent(provider) and "cannot read it" in sent(provider)
    assert usage.total().input_tokens > 10  # The probe counts.
    provider.requests.clear()
    assert ask("When do you open?") == HELLO
    assert len(provider.requests) == 1
    assert notes() == ["file_unread lid.png"]


@only("local")
def test_another_model_gets_the_text_and_the_first_still_gets_the_files(provider, ask, use_agent):
    with Provider("openai-chat") as sighted:
        use_agent(Agent(sighted.model()))
        ask("What are these?", photo(), pdf())
        use_agent(Agent(provider.model()))

        assert ask("And the price?") == HELLO
        provider.refusals.clear()
        assert ask("Thanks") == HELLO
        assert "Page 1" in sent(provider) and not provider.refusals
        assert notes() == ["file_unread lid.png", "file_as_text terms.pdf"]

        use_agent(Agent(sighted.model()))
        ask("Look again")
        assert "data:image" in sent(sighted) and "data:application/pdf" in sent(sighted)


@only("local")
def test_python_is_told_what_was_not_read(provider, user):
    answers = [chat.ask("t", "Look", files=files, user=user) for files in [[photo()], []]]

    assert [answer.notes for answer in answers] == [("The assistant could not read lid.png.",), ()]


@only("openai-chat")
def test_a_model_that_refuses_only_pdfs_keeps_its_photos(provider, ask):
    provider.default = refusing("data:application/pdf")

    assert ask("What are these?", photo(), pdf()) == HELLO

    assert "data:image" in sent(provider) and notes() == ["file_as_text terms.pdf"]


@only("anthropic")
def test_of_too_many_photos_the_newest_stays(provider, ask):
    provider.limits.images = 1

    assert [ask("Look", photo(name)) for name in ["old.png", "new.png"]] == [HELLO] * 2

    assert notes() == ["file_unread old.png"]


@only("local")
def test_a_tools_picture_is_left_out_too(provider, ask, use_agent):
    agent = Agent(provider.model())
    agent.tool_plain(name="draw")(lambda: BinaryContent(photo().read(), media_type="image/png"))
    use_agent(agent)
    provider.script([Call("draw")])

    assert [ask("Draw"), ask("Again?")] == [HELLO] * 2

    assert notes() == ["file_unread"]


@only("openai-chat")
@pytest.mark.parametrize("status", [400, 401, 404, 429, 500, 503])
@pytest.mark.parametrize("length", [1, 2, 3, 6])
def test_a_fault_that_passes_costs_no_file_and_no_turn(provider, ask, status, length):
    ask("Order A-1001. " + "word " * 1000, photo())
    provider.script(*[HttpError(status)] * length)

    prompts = []
    while provider.replies:
        provider.requests.clear()
        ask(prompt := f"Question {len(prompts)}")
        prompts.append(prompt)
        assert len(provider.requests) <= 3 and not any(map(is_summary, provider.requests))

    assert ask("And now?") == HELLO
    assert all(words in sent(provider) for words in ["data:image", "A-1001", *prompts])
    assert notes() == []


@only("openai-chat")
@pytest.mark.parametrize("status", [429, 500])
def test_an_outage_that_begins_during_the_search_ends_it(provider, ask, status):
    ask("Order A-1001", photo())
    provider.script(HttpError(400), [HELLO], HttpError(400), HttpError(status))

    assert ask("Well?") in {"model_rate_limited", "model_unavailable"}

    ask("And now?")
    assert "data:image" in sent(provider) and notes() == []


@only("openai-chat")
@pytest.mark.parametrize("outage", ["x.x", "x.x.x.x.", "x.xx", "x.xxx"])
def test_an_outage_that_comes_and_goes_costs_no_file(provider, ask, outage):
    provider.script(*[HttpError(500) if each == "x" else [HELLO] for each in outage])

    ask("Is this broken?", photo())
    provider.replies.clear()

    assert ask("And now?") == HELLO
    assert "data:image" in sent(provider) and notes() == []


@only("openai-chat")
@pytest.mark.parametrize("refusal", [400, 413, 422])
@pytest.mark.parametrize("fault", [401, 503])
def test_a_turn_that_met_a_fault_is_not_left_out_with_a_refused_one(provider, ask, fault, refusal):
    provider.default = refusing("poison", refusal)
    provider.script(HttpError(fault))
    assert HELLO not in [ask("Order A-1001"), ask("poison")]

    assert ask("Sorry") == HELLO

    assert "A-1001" in sent(provider) and notes() == ["turn_unread"]


@only("local")
def test_everything_is_offered_again_after_a_while(provider, ask, monkeypatch):
    ask("Look", photo())
    provider.refusals.clear()
    monkeypatch.setattr(lessons, "LIFETIME", timedelta(0))

    assert ask("And now?") == HELLO

    assert provider.refusals


def test_a_result_larger_than_the_window_is_shortened(provider, ask):
    provider.limits.context = 3000
    provider.script([Call("look_up", {"words": 20_000})])

    assert ask("First") == HELLO
    assert "shortened from 120000 characters" in sent(provider)
    provider.refusals.clear()
    assert ask("Second") == HELLO

    assert not provider.refusals and notes() == ["shortened"]
    assert len(parts_of(chat.get_messages("t"), "tool-return")[0].content) == 120_000


@only("local")
def test_an_attached_text_larger_than_the_window_is_shortened(provider, ask):
    provider.limits.context = 1000

    assert ask("Sum up", ContentFile(b"A line of words.\n" * 3000, "log.txt")) == HELLO

    assert "A line of words" in sent(provider) and notes() == ["shortened"]


@only("anthropic", "local")
@pytest.mark.parametrize("prompt", ["poison", "word " * 10_000], ids=["refused", "too long"])
def test_a_prompt_that_is_the_cause_is_left_out_from_then_on(provider, ask, prompt):
    provider.default, provider.limits.context = refusing("poison"), 3000
    ask("Order A-1001")
    assert ask(prompt) in {"model_rejected", "context_overflow"}

    assert ask("Sorry") == HELLO
    provider.requests.clear()
    assert ask("Well?") == HELLO

    assert len(provider.requests) == 1 and "A-1001" in sent(provider)
    assert notes() == ["turn_unread"] and prompt in words_of(chat.get_messages("t"))


@only("anthropic", "openai-chat")
def test_a_turn_that_met_a_filter_is_left_out_but_for_the_names_of_its_tools(provider, ask):
    ask("Order A-1001")
    provider.script([Call("look_up")], ["Nasty", Finish("content_filter")])
    assert ask("Something nasty") == "content_filter"

    assert ask("Something kind") == HELLO

    history = json.dumps(provider.requests[-1]["messages"])
    assert "asty" not in history and "A-1001" in history and "look_up" in history
    assert notes() == ["turn_unread"]
    assert ask("Thanks") == HELLO and notes() == ["turn_unread"]


@only("openai-chat")
def test_a_filter_that_ends_a_response_before_any_output_is_a_refusal(provider, ask):
    ask("poison")
    provider.default = lambda r: [Finish("content_filter") if "poison" in json.dumps(r) else HELLO]

    assert [ask("Order A-1001"), ask("Well?")] == [HELLO] * 2
    assert set(notes()) == {"earlier_unread"}

    provider.requests.clear()
    assert ask("More poison") == "content_filter"
    assert len(provider.requests) == 2  # The probe is filtered too, so nothing else is tried.
    assert ask("Sorry") == HELLO and "A-1001" in sent(provider)


@only("openai-chat")
def test_an_answered_turn_that_even_a_summary_cannot_pass_is_cut_off(provider, ask, use_agent):
    ask("poison " * 100)
    provider.default = refusing("poison")

    assert [ask("Order A-1001"), ask("Well?")] == [HELLO] * 2
    assert len(provider.requests) < 2 * (model_requests.MAX_TRIES + 3)
    provider.requests.clear()
    assert ask("And now?") == HELLO

    assert len(provider.requests) == 1 and "A-1001" in sent(provider)
    assert set(notes()) == {"earlier_unread"}

    use_agent(
        type("Brief", (Assistant,), {"agent": Agent(provider.model()), "history_tokens": 300})
    )
    provider.counts_tokens = True
    assert {ask("word " * 100) for _ in range(4)} == {HELLO}
    assert "conversation_summary" in sent(provider)


@only("local")
@pytest.mark.parametrize("kind", ["model", "capability"])
def test_a_fallback_model_is_tried_before_anything_is_left_out(provider, ask, use_agent, kind):
    with Provider("openai-chat") as other:
        both = Agent(FallbackModel(provider.model(), other.model()))
        capable = Agent(provider.model(), capabilities=[ModelFallback(other.model())])
        use_agent(both if kind == "model" else capable)

        assert ask("Look", photo()) == HELLO
        assert "data:image" in sent(other) and notes() == []

        other.default = refusing("data:image")
        assert ask("And now?") == HELLO
        assert notes() == ["file_unread lid.png"]


@only("local")
def test_a_search_repeats_no_tool(provider, ask, use_agent, ran):
    use_agent(shop_agent(provider.model(), ran))
    provider.default = lambda sent: [HELLO] if "found" in json.dumps(sent) else [Call("look_up")]

    assert ask("Look", photo()) == HELLO

    assert ran == ["look_up"]
