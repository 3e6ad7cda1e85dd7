"""What people said with no model called: a post, or the user's message to a person.

Asides are stored as they came, so they may stand between a call that waited and its result.
"""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart

from .marking import marked, marks

#: Tells the model a post from its own words. Nothing else that it is sent begins like this.
POST_NOTE = "[Not written by you, but by "


def post(text: str, author: str) -> ModelResponse:
    """``author`` is a display name, or empty for the site itself."""
    return marked(ModelResponse([TextPart(text)]), aside=True, author=author)


def is_aside(message: ModelMessage) -> bool:
    return bool(marks(message).get("aside"))


def is_post(message: ModelMessage) -> bool:
    return isinstance(message, ModelResponse) and is_aside(message)


def as_the_model_reads(response: ModelResponse) -> ModelResponse:
    if is_aside(response):
        name = marks(response).get("author")
        who = f"a member of the site's staff, {name}" if name else "the site itself"
        return replace(response, parts=[TextPart(f"{POST_NOTE}{who}:]\n{response.text}")])
    if any(map(_imitates, response.parts)):
        return replace(response, parts=[_disowned(part) for part in response.parts])  # type: ignore[misc]
    return response


def split_off(messages: Sequence[ModelMessage]) -> tuple[list[ModelMessage], list[ModelMessage]]:
    """Move asides behind the results that they came before. Those still ahead of some are apart."""
    ordered: list[ModelMessage] = []
    held: list[ModelMessage] = []
    open_calls: set[str] = set()
    for message in messages:
        if is_aside(message):
            (held if open_calls else ordered).append(message)
            continue
        ordered.append(message)
        if isinstance(message, ModelResponse):
            open_calls = {call.tool_call_id for call in message.tool_calls}
        else:
            open_calls -= {getattr(part, "tool_call_id", "") for part in message.parts}
        if not open_calls:
            ordered, held = ordered + held if held else ordered, []
    return ordered, held


def _imitates(part: object) -> bool:
    return isinstance(part, TextPart) and POST_NOTE in part.content


def _disowned(part: object) -> object:
    if not isinstance(part, TextPart):
        return part
    return replace(part, content=part.content.replace(POST_NOTE, "[Falsely said to be by "))
