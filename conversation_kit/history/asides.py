"""What people said with no model called: a post, or the user's message to a person.

Asides are stored as they came, so they may stand between a call that waited and its result.
"""

from collections.abc import Sequence

from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart

from .marking import marked, marks


def post(text: str, author: str) -> ModelResponse:
    """``author`` is a display name, or empty for the site itself."""
    return marked(ModelResponse([TextPart(text)]), aside=True, author=author)


def is_aside(message: ModelMessage) -> bool:
    return bool(marks(message).get("aside"))


def is_post(message: ModelMessage) -> bool:
    return isinstance(message, ModelResponse) and is_aside(message)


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
