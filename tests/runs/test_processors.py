"""What a history processor writes for the model is no part of the record."""

from dataclasses import replace

import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelRequest, UserPromptPart

from conversation_kit import chat
from conversation_kit.exceptions import RunFailed
from conversation_kit.history import transcript
from conversation_kit.testing import Script, call
from tests.support.staffing import save_thread, turn
from tests.support.stored import parts_of


def redacted(part):
    return replace(part, content="[redacted]") if isinstance(part, UserPromptPart) else part


def replacing(messages):
    return [replace(message, parts=[*map(redacted, message.parts)]) for message in messages]


def rebuilding(messages):
    return [type(message)([*map(redacted, message.parts)]) for message in messages]


def rebuilding_requests(messages):
    return [rebuilding([m])[0] if isinstance(m, ModelRequest) else m for m in messages]


def summarizing(messages):
    return [ModelRequest([UserPromptPart("[redacted]")]), *messages[-3:]]


def use_processor(use_agent, processor):
    agent = Agent(capabilities=[ProcessHistory(processor)])
    agent.tool_plain(name="look")(lambda: "seen")
    use_agent(agent)


@pytest.mark.parametrize("processor", [replacing, rebuilding, rebuilding_requests, summarizing])
def test_a_processors_copies_and_summaries_are_not_stored(user, use_agent, processor):
    use_processor(use_agent, processor)
    save_thread("t", turn("First", "One."), user)

    with Script(call("look"), "Two.", ValueError(), call("look"), "Four.") as model:
        chat.ask("t", "Second")
        with pytest.raises(RunFailed):
            chat.ask("t", "Third")
        chat.ask("t", "Fourth")

    assert all("[redacted]" in str(request) for request in model.requests)
    stored = chat.get_messages("t")
    looked = ["{}", "seen"]
    said = ["First", "One.", "Second", *looked, "Two.", "Third", "Fourth", *looked, "Four."]
    assert [entry.text for entry in transcript.entries(stored)] == said
    assert sum(len(message.parts) for message in stored) == len(said)


def test_what_a_processor_appends_is_stored_but_not_shown(user, use_agent):
    use_processor(use_agent, lambda messages: [*messages, ModelRequest([UserPromptPart("Note")])])

    with Script("Hello."):
        chat.ask("t", "Hi", user=user)

    stored = chat.get_messages("t")
    assert [part.content for part in parts_of(stored, "user-prompt")] == ["Hi", "Note"]
    assert [entry.text for entry in transcript.entries(stored)] == ["Hi", "Hello."]
