"""The owner is left with the agent's output, whatever the model wrote on the way."""

import pytest
from asgiref.sync import sync_to_async
from django.utils.translation import gettext_lazy
from pydantic_ai import Agent, AgentRunResult, ModelRetry
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import FunctionModel

from conversation_kit import chat
from conversation_kit.assistants import Assistant
from tests.support import agents
from tests.support.agents import call, script
from tests.support.sockets import text_of
from tests.support.staffing import THREADS, signed_in
from tests.support.stored import stored_messages, words_of

pytestmark = pytest.mark.usefixtures("any_store")


def answers_in(thread):
    said = (message for message in thread["messages"] if message["role"] == "assistant")
    return [message["content"] for message in said if "content" in message]


async def echo_or_mend(messages, info):
    asked = messages[-1].parts[-1].content
    yield "Sorry." if "Be polite." in asked else asked


def validated_by(validator):
    agent = Agent(FunctionModel(stream_function=echo_or_mend))
    agent.output_validator(validator)
    return agent


def polite(text: str) -> str:
    if "rude" in text:
        raise ModelRetry("Be polite.")
    return text


def masked(text: str) -> str:
    return text.replace("4111", "****")


@pytest.mark.parametrize(
    ("validator", "written", "answer", "remark"),
    [
        (polite, "A rude answer", "Sorry.", "Failed, and the model was asked to retry"),
        (masked, "Card 4111", "Card ****", "Rewritten by the agent"),
    ],
)
@pytest.mark.parametrize("early", [False, True])
async def test_a_validator_has_the_last_word(
    connect, use_agent, staff, validator, written, answer, remark, early
):
    class Validating(Assistant):
        agent = validated_by(validator)
        stream_before_validation = early

    use_agent(Validating)
    socket = await connect()

    frames = await socket.ask(written)

    assert text_of(frames) == (written + answer if early else answer)
    redrawn = (await socket.until("thread"))[-1] if early else (await connect()).thread
    assert answers_in(redrawn) == answers_in((await connect()).thread) == [answer]
    streamed = [frame["messageId"] for frame in frames if frame["type"] == "TEXT_MESSAGE_START"]
    assert redrawn["messages"][-1]["id"] == streamed[-1]
    assert words_of(await stored_messages())[1] == written
    page = await sync_to_async(lambda: signed_in(staff).get(f"{THREADS}t/change/").text)()
    assert page.count(remark) == 1
    assert f">{written}</p>" in page
    assert f">{answer}</p>" in page
    assert (await chat.aask("t", written)).text == answer


async def test_an_answer_that_uses_up_the_retries_is_withdrawn_too(connect, use_agent):
    def never(text: str) -> str:
        raise ModelRetry("No.")

    use_agent(validated_by(never))

    frames = await (await connect()).ask("Hello")

    assert frames[-1]["type"] == "RUN_ERROR"
    [question] = (await connect()).thread["messages"]
    assert question["metadata"] == {"ending": "failed"}


async def test_a_translated_replacement_is_text(connect, use_agent):
    use_agent(validated_by(lambda text: gettext_lazy("Yes")))
    await (await connect()).ask("Hello")

    assert answers_in((await connect()).thread) == ["Yes"]


async def test_an_answer_without_the_model_is_kept(connect, use_agent):
    class Cache(AbstractCapability):
        async def wrap_run(self, ctx, *, handler):
            return AgentRunResult("From the cache")

    use_agent(Agent(agents.model, capabilities=[Cache()]))

    assert text_of(await (await connect()).ask("Hello")) == "From the cache"
    assert words_of(await stored_messages()) == ["Hello", "From the cache"]


async def test_an_answer_that_passes_is_sent_once(connect, use_agent):
    use_agent(validated_by(masked))
    socket = await connect()

    assert text_of(await socket.ask("Fine")) == "Fine"
    assert await socket.quiet()


async def test_the_text_of_an_output_function_is_sent_and_kept(connect, use_agent):
    def hand_off(topic: str) -> str:
        return f"All about {topic}."

    use_agent(Agent(agents.model, output_type=hand_off))
    socket = await connect()

    frames = await socket.ask(script(call("final_result", topic="tea")))

    assert text_of(frames) == "All about tea."
    await socket.ask(script(call("final_result", topic="milk")))
    assert answers_in((await connect()).thread) == ["All about tea.", "All about milk."]
