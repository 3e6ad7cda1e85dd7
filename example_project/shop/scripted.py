"""A script that stands in for a language model, so that the example needs no API key.

It is given what a model would be given: it calls the real tools and reads the stored history.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from pydantic_ai.messages import BinaryContent, ModelMessage, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import (
    AgentInfo,
    DeltaThinkingPart,
    DeltaToolCall,
    FunctionModel,
)

SECONDS_PER_WORD = 0.03
ORDER_NUMBER = re.compile(r"\b[A-Z]-\d{4}\b", re.IGNORECASE)

SIGNATURE = "\n\n*I am a scripted model. Set `CHAT_MODEL` to talk to a real one.*"
HELP = """I can help with your orders. Try one of these:

- **My order is A-1001**, and then **Where is it?**
- **List my orders**, **Send me the invoice** or **Can I return it?**
- **Refund A-1002**, which you confirm yourself
- **Refund A-1003**, which is large enough to need our staff
- **I want to talk to a person**"""


async def respond(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
    last = messages[-1].parts[-1]
    if isinstance(last, ToolReturnPart):
        reply = _report(last)
    else:
        said = list(_prompts(messages))
        numbers = ORDER_NUMBER.findall(" ".join([info.instructions or "", *said]).upper())
        if call := _choose_tool(said[-1].lower(), numbers[-1] if numbers else None):
            name, arguments = call
            yield {0: DeltaThinkingPart(content=f"The shop's records will say. I need {name}.")}
            yield {1: DeltaToolCall(name, json.dumps(arguments))}
            return
        reply = _small_talk(said[-1], last)
    if not any(message.kind == "response" and message.text for message in messages):
        reply += SIGNATURE
    for word in re.findall(r"\s*\S+", reply):
        await asyncio.sleep(SECONDS_PER_WORD)
        yield word


def _prompts(messages: list[ModelMessage]) -> Iterator[str]:
    for message in messages:
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                items = [part.content] if isinstance(part.content, str) else part.content
                yield " ".join(item for item in items if isinstance(item, str))


def _choose_tool(prompt: str, number: str | None) -> tuple[str, dict[str, str]] | None:
    if re.search(r"person|human", prompt):
        return "ask_for_a_person", {"reason": "The customer asked for a person."}
    if number and "refund" in prompt:
        return "refund_order", {"number": number}
    if "return" in prompt:
        return "read_returns_policy", {}
    if "orders" in prompt:
        return "list_orders", {}
    if re.search(r"where|status|track|when|news|invoice", prompt):
        tool = "send_invoice" if "invoice" in prompt else "find_order"
        return (tool, {"number": number}) if number else ("choose_order", {})
    return None


def _small_talk(prompt: str, last: object) -> str:
    if found := ORDER_NUMBER.search(prompt):
        return f"Thanks, I have noted order **{found[0].upper()}**. What would you like to know?"
    if isinstance(last, UserPromptPart) and not isinstance(last.content, str):
        sizes = [f"{len(i.data):,} bytes" for i in last.content if isinstance(i, BinaryContent)]
        return f"I received your file ({', '.join(sizes) or 'text'}), but a script cannot read it."
    return HELP


def _report(result: ToolReturnPart) -> str:
    content: Any = result.content
    if result.outcome == "denied":
        return f"The refund was not made. {content}"
    if isinstance(content, str):
        return content
    if isinstance(content, dict):
        return "Order **{number}** ({item}) is {status}: {whereabouts}.".format(**content)
    rows = ["| {number} | {item} | ${total} | {status} |".format(**order) for order in content]
    head = ["Here are your orders:", "", "| Order | Item | Total | Status |", "|---|---|--:|---|"]
    return "\n".join(head + rows) if rows else "You have no orders."


scripted_model = FunctionModel(stream_function=respond, model_name="scripted")
