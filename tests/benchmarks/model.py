"""The scripted model that every contender runs, and long conversations to give it."""

import asyncio
import re
import time
import uuid
from itertools import cycle, islice

from pydantic_ai import Agent
from pydantic_ai.messages import (
    CompactionPart,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    UserPromptPart,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from conversation_kit.assistants import Assistant

SYSTEM_PROMPT = "You answer questions about orders."
STAMP_CHARS = 16
MARKDOWN = """\
Your order **A-1001** left the warehouse on Monday and is now with the carrier, who expects to
deliver it by Thursday. If nobody is at home, the parcel goes to the nearest pick-up point and
waits there for ten days. You can follow it on the [tracking page](https://example.com/track).

- Change the address with `edit order`, until the parcel is out for delivery.
- Ask for a refund within *thirty days* of the day that it arrives.

"""
TOKENS = re.findall(r"\S+\s*", MARKDOWN)


def tokens(count):
    return islice(cycle(TOKENS), count)


def prompt_for(count, pause):
    return f"Say {count} tokens {pause} seconds apart."


async def answer(messages, info):
    """Keep to a schedule, as a provider does however busy its client is."""
    prompt = messages[-1].parts[-1].content
    is_summary = not prompt.startswith("Say ")
    _, count, _, pause, *_ = (prompt_for(1000, 0) if is_summary else prompt).split()
    start = time.monotonic()
    for number, token in enumerate(tokens(int(count))):
        if not number:  # The clock is the machine's, so a client can tell each token's delay.
            token = f"{start:0{STAMP_CHARS}.4f}{token}"
        if (early := start + number * float(pause) - time.monotonic()) > 0:
            await asyncio.sleep(early)
        yield token


model = FunctionModel(stream_function=answer, model_name="scripted")
agent = Agent(model, system_prompt=SYSTEM_PROMPT)
# The other takes a history of any length, which no real model does.
bounded = Agent(
    FunctionModel(
        stream_function=answer, model_name="scripted", profile={"context_window": 200_000}
    ),
    system_prompt=SYSTEM_PROMPT,
)


class Windowed(Assistant):
    agent = agent
    history_window = 10


async def flood(messages, info):
    """Call the tool with the size that the prompt gives, or else never stop."""
    asked = messages[-1].parts[-1]
    if asked.part_kind == "tool-return" or asked.content == "And?":
        yield "Done."
    elif asked.content.isdecimal():
        yield {0: DeltaToolCall("fetch", f'{{"size": {asked.content}}}')}
    else:
        for token in cycle(TOKENS):
            yield token


flooding = Agent(FunctionModel(stream_function=flood, model_name="scripted"))


@flooding.tool_plain
def fetch(size: int) -> str:
    return MARKDOWN * (size // len(MARKDOWN))


def conversation(length, since_summary=None):
    """Return the stored text of this many messages, about 1.4 kB each."""
    messages = []
    for turn in range(length // 2):
        ids = {"run_id": str(uuid.uuid4()), "conversation_id": "seeded"}
        system = [] if turn else [SystemPromptPart(SYSTEM_PROMPT)]
        messages += [
            ModelRequest([*system, UserPromptPart(f"{turn}: {''.join(tokens(30))}")], **ids),
            ModelResponse([TextPart(f"{turn}: {''.join(tokens(250))}")], **ids),
        ]
    if since_summary:
        summary = CompactionPart("".join(tokens(1000)), metadata={"conversation_kit": {}})
        marks = {"conversation_kit": {"kept_turns": 0}}
        holder = ModelRequest([SystemPromptPart(SYSTEM_PROMPT), summary], metadata=marks)
        messages.insert(-since_summary, holder)
    return ModelMessagesTypeAdapter.dump_json(messages).decode()
