"""A script that stands in for a language model, so that the example needs no API key.

It is given what a model would be given: it calls the real tools and reads the stored history.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator
from datetime import date, timedelta
from typing import Any

from django.utils import timezone
from pydantic_ai.messages import BinaryContent, ModelMessage, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import (
    AgentInfo,
    DeltaThinkingPart,
    DeltaToolCall,
    FunctionModel,
)

SECONDS_PER_WORD = 0.03
ORDER_NUMBER = re.compile(r"\b[A-Z]-\d{4}\b", re.IGNORECASE)
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]

SIGNATURE = "\n\n*I am a scripted model. Set `CHAT_MODEL` to talk to a real one.*"
HELP = """I can help with your orders. Try one of these:

- **My order is A-1001**, and then **Where is it?**
- **List my orders**, **Send me the invoice** or **Can I return it?**
- **Send A-1002 to my office on Friday**, which brings up a form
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
        if call := _choose_tool(said[-1].lower(), numbers[-1] if numbers else None, info):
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


def next_day(weekday: str) -> date:
    today = timezone.localdate()
    return today + timedelta((WEEKDAYS.index(weekday) - today.weekday() - 1) % 7 + 1)


def _delivery(prompt: str, number: str, info: AgentInfo) -> dict[str, Any]:
    """Fill the form in from the choices that the tool's arguments list."""
    [tool] = (tool for tool in info.function_tools if tool.name == "change_delivery")
    words, arguments = f"{prompt} {number.lower()}", {}
    for name, about in tool.parameters_json_schema["properties"].items():
        for key, label in json.loads(about["description"].partition("Choices:")[2] or "{}").items():
            if label.partition(",")[0].lower() in words:
                arguments[name] = key
    if weekday := next((day for day in WEEKDAYS if day in prompt), None):
        arguments["day"] = next_day(weekday).isoformat()
    return arguments


def _choose_tool(
    prompt: str, number: str | None, info: AgentInfo
) -> tuple[str, dict[str, Any]] | None:
    if re.search(r"person|human", prompt):
        return "ask_for_a_person", {"reason": "The customer asked for a person."}
    if number and "refund" in prompt:
        return "refund_order", {"number": number}
    if number and re.search(r"\b(send|deliver)\b.* (to|on) ", prompt) and "invoice" not in prompt:
        return "change_delivery", _delivery(prompt, number, info)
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
        what = (
            "The refund was not made" if result.tool_name == "refund_order" else "Nothing changed"
        )
        return f"{what}. {content}"
    if result.tool_name == "change_delivery":
        is_done = result.outcome == "success"
        return "Done. The delivery is changed." if is_done else f"I could not change it. {content}"
    if isinstance(content, str):
        return content
    if isinstance(content, dict):
        return "Order **{number}** ({item}) is {status}: {whereabouts}.".format(**content)
    rows = ["| {number} | {item} | ${total} | {status} |".format(**order) for order in content]
    head = ["Here are your orders:", "", "| Order | Item | Total | Status |", "|---|---|--:|---|"]
    return "\n".join(head + rows) if rows else "You have no orders."


scripted_model = FunctionModel(stream_function=respond, model_name="scripted")
