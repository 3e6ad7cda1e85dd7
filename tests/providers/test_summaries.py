"""A chat that outgrows its model goes on from a summary, and what is stored stays whole."""

import json
import re

import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import CompactionThreshold, ProcessHistory
from pydantic_ai.messages import ModelRequest, SystemPromptPart

from conversation_kit import chat, history, usage
from conversation_kit.agent import model_history, summaries
from conversation_kit.assistants import Assistant
from conversation_kit.history import transcript
from tests.runs.test_long_chats import Summarize
from tests.support.staffing import save_thread, turn
from tests.support.stored import parts_of, words_of

from . import Call, End, HttpError, Provider
from .conftest import is_summary, notes, only, sent, shop_agent

HELLO = "Hello there"


def facts_in(request):
    return sorted({int(number) for number in re.findall(r"fact-(\d+)", json.dumps(request))})


def faithful(request):
    """A model whose summaries keep every fact."""
    return [
        " ".join(f"fact-{n}" for n in facts_in(request)) or "Little"
        if is_summary(request)
        else HELLO
    ]


def fact(number, words=80):
    return f"fact-{number} " + "word " * words


@pytest.fixture
def set_up(provider, use_agent, ran):
    provider.default, provider.counts_tokens = faithful, True

    def set_up(window=None, agent=None, **attributes):
        model = provider.model()
        if window:
            provider.limits.context = window
            model = type(model)(
                model.model_name, provider=model.provider, profile={"context_window": window}
            )
        agent = agent or shop_agent(model, ran)
        agent.system_prompt(lambda: "You sell kettles.")
        use_agent(type("Long", (Assistant,), {"agent": agent, **attributes}))

    return set_up


def count_summaries(provider):
    return sum(map(is_summary, provider.requests))


@pytest.mark.parametrize("known", [True, False], ids=["known window", "unknown window"])
def test_a_chat_goes_on_past_its_window(provider, set_up, ask, known):
    set_up(1000 if known else None)
    provider.limits.context = 1000

    assert {ask(fact(number)) for number in range(20)} == {HELLO}

    assert facts_in(provider.requests[-1]) == [*range(20)]
    assert sent(provider).count("You sell kettles") == 1
    assert 2 <= notes().count("summarized") == len(notes()) <= 5
    assert len(provider.refusals) <= (0 if known else 4)
    assert words_of(chat.get_messages("t")) == [w for n in range(20) for w in [fact(n), HELLO]]
    assert usage.total().input_tokens >= sum(each.input for each in provider.usages) * 0.95


@only("local")
def test_a_server_that_overflows_with_a_server_error_takes_a_second_prompt(provider, set_up, ask):
    set_up()
    for number in range(10):
        ask(fact(number))
    provider.default = lambda r: (
        HttpError(500) if len(json.dumps(r["messages"])) > 4500 else faithful(r)
    )

    assert [ask("Well?"), ask("Hello?")] == ["model_unavailable", HELLO]

    assert facts_in(provider.requests[-1]) == [*range(10)]


@only("anthropic")
def test_a_site_can_summarize_sooner_and_with_another_model(provider, set_up, ask):
    with Provider("openai-chat") as writer:
        writer.default = faithful
        set_up(history_tokens=500, summary_model=writer.model())
        for number in range(8):
            ask(fact(number))

    assert max(each.input for each in provider.usages) <= 550
    assert facts_in(provider.requests[-1]) == [*range(8)] and not count_summaries(provider)
    by_model = {name: total.input_tokens for name, total in usage.totals("model").items()}
    assert by_model[writer.api.MODEL] == 10 * len(writer.requests) > 0


@only("openai-chat")
def test_the_runs_own_model_stands_in_for_a_summary_model_that_fails(provider, set_up, ask):
    with Provider("anthropic") as writer:
        writer.default = HttpError(401)
        set_up(history_tokens=500, summary_model=writer.model())
        for number in range(6):
            ask(fact(number))

    assert writer.requests and "summarized" in notes()
    assert facts_in(provider.requests[-1]) == [*range(6)]


@only("openai-chat")
@pytest.mark.parametrize("turns", [8, 12], ids=["near the window", "past it"])
@pytest.mark.parametrize("fault", [HttpError(429), HttpError(400), [" "], ["fact-0", End()]])
def test_a_failed_summary_loses_nothing(provider, set_up, ask, user, turns, fault):
    set_up(1000)
    save_thread("t", [m for number in range(turns) for m in turn(fact(number))], user)
    provider.default = lambda request: fault if is_summary(request) else [HELLO]

    answer = ask("Well?")

    passes = fault in [HttpError(429)] or (isinstance(fault, list) and len(fault) > 1)
    assert count_summaries(provider) and (answer == HELLO) == (turns == 8 or not passes)
    assert notes() == (["earlier_unread"] if turns == 12 and not passes else [])
    provider.default = faithful
    assert [ask("And now?"), ask("Sure?")] == [HELLO] * 2
    assert facts_in(provider.requests[-1]) == [*range(turns)]


@only("anthropic", "local")
@pytest.mark.parametrize("turns", [60, 600])
def test_a_history_far_past_the_window(provider, set_up, ask, user, monkeypatch, turns):
    set_up(3000 if provider.name == "anthropic" else None)
    provider.limits.context = 3000
    stored = [message for number in range(turns) for message in turn(fact(number))]
    stored[0] = ModelRequest([SystemPromptPart("You sell kettles."), *stored[0].parts])
    save_thread("t", stored, user)
    given, history_for = [], model_history.history_for
    monkeypatch.setattr(
        model_history, "history_for", lambda *a: given.append(history_for(*a)) or given[-1]
    )

    assert ask("Well?") == HELLO
    assert count_summaries(provider) <= summaries.MAX_PIECES + 4
    provider.requests.clear()
    assert ask("And now?") == HELLO

    [request] = provider.requests
    assert {0, turns - 30, turns - 1} <= set(facts_in(request))
    assert turns > 60 or facts_in(request) == [*range(turns)]
    assert sent(provider).count("You sell kettles") == 1
    assert len(given[1].messages) < 30
    assert provider.name == "local" or len(given[0].messages) < 130


@only("anthropic", "local")
@pytest.mark.parametrize("between", ["nothing", "a tool", "an approval", "a post", "a failure"])
def test_each_turn_is_sent_or_summarized_whatever_comes_between(
    provider, set_up, ask, user, between
):
    set_up(history_tokens=600)
    steps = {"a tool": [Call("look_up", {"words": 100})], "a failure": HttpError(503)}
    steps["an approval"] = [Call("look_up", {"words": 100}), Call("refund", {"order": "A"})]
    due = []
    provider.default = lambda r: due.pop() if due and not is_summary(r) else faithful(r)

    for number in range(9):
        due += [steps[between]] if between in steps and number % 3 else []
        if between == "a post" and number % 3:
            chat.post("t", fact(number), user=user)
        elif between == "an approval" and due:
            [interrupt] = chat.ask("t", fact(number), user=user).interrupts
            chat.approve("t", interrupt.id, by=user)
        else:
            ask(fact(number))
        assert between == "a post" or facts_in(provider.requests[-1]) == [*range(number + 1)]

    ask("Well?")
    assert facts_in(provider.requests[-1]) == [*range(9)]
    assert "summarized" in notes() and not provider.refusals
    assert all(sent(provider).count(f"fact-{number}") == 1 for number in range(9))


@only("openai-chat")
@pytest.mark.parametrize("back", [1, 2, 4, 6])
async def test_an_edit_leaves_nothing_of_the_old_turns_in_a_summary(
    provider, set_up, connect, back
):
    set_up(history_tokens=400)
    socket = await connect()
    for number in range(8):
        await socket.ask(fact(number))
    questions = [m["id"] for m in (await connect()).thread["messages"] if m["role"] == "user"]

    await (socket := await connect()).ask(fact(99), replace=questions[-back])
    await socket.ask("Well?")

    assert facts_in(provider.requests[-1]) == [*range(8 - back), 99]


@only("openai-chat")
async def test_a_retry_keeps_the_summary_that_its_first_attempt_paid_for(provider, set_up, connect):
    set_up(history_tokens=300)
    socket = await connect()
    for number in range(2):
        await socket.ask(fact(number))
    provider.script(faithful, [Call("look_up")], HttpError(503))

    assert (await socket.ask(fact(2), retry=True))[-1]["willRetry"]
    await socket.until("RUN_FINISHED")

    assert count_summaries(provider) == 1 and facts_in(provider.requests[-1]) == [0, 1, 2]
    await socket.ask("Well?")
    assert facts_in(provider.requests[-1]) == [0, 1, 2]


@only("openai-chat")
def test_a_window_never_drops_a_summary(provider, set_up, ask):
    set_up(history_tokens=300, history_window=3)

    for number in range(3):
        ask(fact(number))
    for number in range(8):
        ask(f"Short {number}")

    assert {0, 1} <= set(facts_in(provider.requests[-1]))
    assert re.findall(r"Short (\d)", sent(provider)) == [*"4567"]


@only("openai-chat")
def test_an_agents_own_compaction_and_threshold_win(provider, set_up, ask):
    own = [CompactionThreshold(tokens=600), Summarize(keep=1)]
    set_up(agent=Agent(provider.model(), capabilities=own), history_tokens=200)

    for number in range(7):
        ask(fact(number))

    assert [part.content for part in parts_of(chat.get_messages("t"), "compaction")] == [
        "Summary 1"
    ]
    assert not count_summaries(provider)


@only("openai-chat")
def test_what_a_processor_hides_is_not_summarized_either(provider, set_up, ask, user, monkeypatch):
    def hide(messages):
        for part in parts_of(messages, "user-prompt"):
            part.content = part.content.replace("fact-0 ", "")
        return messages

    monkeypatch.setattr(model_history, "MANY_MESSAGES", 0)
    set_up(agent=Agent(provider.model(), capabilities=[ProcessHistory(hide)]), history_tokens=400)
    save_thread("t", [m for number in range(8) for m in turn(fact(number))], user)

    ask("Well?")
    ask("And now?")

    assert facts_in(provider.requests) == facts_in(provider.requests[-1]) == [*range(1, 8)]
    assert count_summaries(provider) == 1


@only("openai-chat")
def test_only_staff_read_a_summary(provider, set_up, ask):
    set_up(history_tokens=200)
    provider.default = lambda request: ["Private"] if is_summary(request) else [HELLO]

    for number in range(3):
        ask(fact(number))

    messages = chat.get_messages("t")
    assert "Private" not in str(transcript.entries(messages))
    assert "Private" in str(transcript.entries(messages, staff=True))
    assert history.ParsedHistory.parse(history.dump(messages)).messages == messages


@only("anthropic")
def test_a_summary_is_screened_and_its_writer_is_told_who_wrote_what(provider, set_up, user, ask):
    set_up(1000, screen_output=lambda _, request, text: text.replace("fact-0", "masked"))
    question, seeded = turn("Refund?", "Agreed")
    save_thread("t", [question, history.marked(seeded, client_supplied=True)], user)
    chat.post("t", "Not agreed")

    assert {ask(fact(0)) for _ in range(10)} == {HELLO}

    quoted = json.dumps(next(filter(is_summary, provider.requests)))
    roles = [role for role in re.findall(r'role=\\"(\w+)', quoted) if role != "user"]
    stored = parts_of(chat.get_messages("t"), "compaction")
    assert (roles[:2], stored[0].content) == (["unverified", "site"], "masked")
