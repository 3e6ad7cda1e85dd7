"""Finding the questions in a conversation, and the calls that have no result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from .asides import is_aside
from .marking import marks


class Result(NamedTuple):
    """What the model is told of a call that no tool answers."""

    outcome: Literal["success", "denied", "interrupted", "skipped"]
    text: str


UNKNOWN = Result(
    "interrupted", "The run ended before this call returned. It may or may not have taken effect."
)
NEVER_RAN = Result("skipped", "The run ended before this call began, so it did not run.")
#: Begins the denial of a call that waited for someone else, by the user who had asked for it.
WITHDRAWN = "The user withdrew the request, so the tool call did not run."


def prompt_of(message: ModelMessage) -> UserPromptPart | None:
    """Return what the user said in a message. Tools speak to the model in the same kind of part."""
    if marks(message).get("from_agent") or any(map(_may_bring_words, message.parts)):
        return None
    return next((part for part in message.parts if isinstance(part, UserPromptPart)), None)


def _may_bring_words(part: object) -> bool:
    """For text that other code saved, where a prompt may also follow an output or a denial."""
    if not isinstance(part, ToolReturnPart) or part.outcome != "success":
        return False
    return part.tool_kind != "output" and not part.tool_name.startswith("final_result")


def prompt_id(message: ModelMessage, index: int) -> str:
    return str(marks(message).get("id") or f"m{index}")


def prompts_newest_first(messages: Sequence[ModelMessage]) -> Iterator[int]:
    for index in reversed(range(len(messages))):
        if isinstance(messages[index], ModelRequest) and prompt_of(messages[index]):
            yield index


def find_prompt(messages: Sequence[ModelMessage], message_id: str) -> int | None:
    """Return the index of the user message with this id."""
    found = (i for i in prompts_newest_first(messages) if prompt_id(messages[i], i) == message_id)
    return next(found, None)


def system_prompt(messages: Sequence[ModelMessage]) -> list[SystemPromptPart]:
    return [part for part in messages[0].parts if isinstance(part, SystemPromptPart)]


def unanswered_calls(messages: Sequence[ModelMessage]) -> list[ToolCallPart]:
    """Return the calls in the last response that have no result."""
    answered: set[str] = set()
    for message in reversed(messages):
        if isinstance(message, ModelResponse) and not is_aside(message):
            return [call for call in message.tool_calls if call.tool_call_id not in answered]
        answered.update(p.tool_call_id for p in message.parts if isinstance(p, ToolReturnPart))
    return []


def closing_results(calls: Iterable[ToolCallPart], known: Mapping[str, Result]) -> ModelRequest:
    """Answer calls that no run will: with what is known of each, or as of unknown outcome."""
    parts = []
    for call in calls:
        outcome, text = known.get(call.tool_call_id, UNKNOWN)
        parts.append(
            ToolReturnPart(
                call.tool_name,
                text,
                call.tool_call_id,
                outcome=outcome,
                ui_visibility=call.ui_visibility,
            )
        )
    return ModelRequest(parts)
