"""What the model is sent may be shortened. What is stored never is."""

import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability, CompactionResult, ProcessHistory
from pydantic_ai.messages import CompactionPart, ModelMessagesTypeAdapter, ModelRequest

from conversation_kit import chat, history
from conversation_kit.conversations.cache import cache
from conversation_kit.models import Thread
from tests.support import agents
from tests.support.agents import SYSTEM_PROMPT, call, say, script
from tests.support.staffing import save_thread, turn
from tests.support.stored import parts_of, words_of


def sent(*kinds):
    return [part.content for part in parts_of(agents.requests[-1], *kinds)]


def windowed(turns, agent=agents.agent, step=1):
    attributes = {"history_window": turns, "history_step": step, "agent": agent}
    return type("Windowed", (agents.Scripted,), attributes)


@pytest.mark.parametrize("turns", [0, 2, 10])
def test_a_window_sends_the_last_whole_turns(user, use_agent, turns):
    use_agent(windowed(turns))
    prompts = ["one", "two", script(call("whoami")), "four", "five"]

    for prompt in prompts:
        chat.ask("t", prompt, user=user)

    assert sent("user-prompt") == prompts[-turns - 1 :]
    assert sent("system-prompt") == [SYSTEM_PROMPT]
    assert sent("tool-return") == ([user.email] if turns else [])
    stored = chat.get_messages("t")
    assert [part.content for part in parts_of(stored, "user-prompt")] == prompts
    assert len(parts_of(stored, "system-prompt")) == 1


def test_a_window_keeps_the_turn_that_an_approval_resumes(user, use_agent):
    use_agent(windowed(0))
    chat.ask("t", "one", user=user)
    [interrupt] = chat.ask("t", prompt := script(call("refund", label="r"))).interrupts

    assert chat.approve("t", interrupt.id, by=user).text == "Done."
    assert sent("user-prompt") == [prompt]


@pytest.mark.parametrize("step", [1, 3])
def test_every_post_in_a_window_is_told_from_the_models_words(user, use_agent, step):
    use_agent(windowed(1, step=step))

    for number in range(7):
        chat.post("t", f"Post {number}", user=user)
        chat.ask("t", str(number))
        posts = [text for text in sent("text") if "Post" in text]
        assert posts and all(text.startswith("<site_message") for text in posts)


def test_a_call_that_waits_is_answered_before_more_asides_than_a_window_holds(
    user, staff, use_agent
):
    use_agent(windowed(1))
    [interrupt] = chat.ask("t", script(call("refund", label="r")), user=user).interrupts
    chat.take_over("t", by=staff)
    for words in "abcd":
        chat.ask("t", words)
    chat.hand_back("t")

    chat.approve("t", interrupt.id, by=user)

    kinds = [part.part_kind for message in agents.requests[-1] for part in message.parts]
    assert kinds[-10:] == ["tool-call", "tool-return", *["text", "user-prompt"] * 4]


def test_a_window_with_a_step_keeps_its_start_through_a_pause_and_for_some_turns(user, use_agent):
    use_agent(windowed(2, step=3))
    starts = []

    for number in range(9):
        answer = chat.ask("t", script(call("refund", label=str(number))), user=user)
        before = sent("user-prompt")
        chat.approve("t", answer.interrupts[0].id, by=user)
        assert sent("user-prompt") == before
        starts.append(number + 1 - len(before))

    assert starts == [0, 0, 0, 0, 0, 3, 3, 3, 6]
    assert sent("system-prompt") == [SYSTEM_PROMPT]


class Summarize(AbstractCapability):
    def __init__(self, keep):
        self.keep, self.count = keep, 0

    async def before_model_request(self, ctx, request_context):
        if ctx.prompt == "compact":
            ctx.request_compaction()
        return request_context

    async def compact_history(self, ctx, request):
        self.count += 1
        part = CompactionPart(f"Summary {self.count}")
        summary = ModelRequest([*history.system_prompt(request.messages), part])
        messages = [summary, *request.messages[-self.keep :]]
        return CompactionResult(messages=messages, part=part, handler="test", kept_from=1)


@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize("kept_turns", [0, 1, 3])
def test_pydantic_ais_compaction_lasts_and_loses_nothing(user, use_agent, window, kept_turns):
    summarize = Summarize(keep=2 * kept_turns + 1)
    agent = Agent(agents.model, system_prompt=SYSTEM_PROMPT, capabilities=[summarize])
    use_agent(windowed(window, agent))
    prompts = ["a", "b", "c", "d", "compact", "e", "compact", "f"]

    for prompt in prompts:
        chat.ask("t", prompt, user=user)

    assert sent("compaction") == ["Summary 2"]
    assert sent("user-prompt") == prompts[-2 - kept_turns :]
    assert sent("system-prompt") == [SYSTEM_PROMPT]
    expected = [text for prompt in prompts for text in [prompt, f"You said: {prompt}"]]
    assert words_of(chat.get_messages("t")) == expected


def test_a_processor_that_edits_in_place_spoils_no_one_elses_copy(user, use_agent):
    def trim(messages):
        messages[0].parts[0].content = "[trimmed]"
        return messages

    use_agent(Agent(agents.model, capabilities=[ProcessHistory(trim)]))
    save_thread("t", turn(long := "word " * 10_000), user)

    chat.ask("t", "More")

    assert sent("user-prompt") == ["[trimmed]", "More"]
    assert words_of(chat.get_messages("t"))[0] == long


def test_a_run_leaves_the_cached_messages_as_stored(user, use_agent):
    agent, seen = Agent(agents.model), []
    agent.system_prompt(dynamic=True)(lambda: f"{len(seen)} calls so far")
    agent.tool(name="look")(lambda ctx: seen.append(ctx.messages[1]))
    use_agent(agent)
    chat.ask("t", script(say("word " * 10_000)), user=user)

    for _ in range(2):
        chat.ask("t", script(call("look")))

    stored = ModelMessagesTypeAdapter.validate_json(Thread.objects.get().conversation)
    assert cache.get("t").messages == stored
