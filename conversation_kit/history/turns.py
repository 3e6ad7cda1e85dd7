"""Finding the questions in a conversation, and the calls that have no result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic_ai.messages import (
    BaseToolReturnPart,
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

    outcome: Literal["success", "failed", "denied", "interrupted", "skipped"]
    text: str
    #: Whether only the model and staff get the text.
    redacted: bool = False


UNKNOWN = Result(
    "interrupted", "The run ended before this call returned. It may or may not have taken effect."
)
NEVER_RAN = Result("skipped", "The run ended before this call began, so it did not run.")
_COMES_LATER = " It will be shown again with its result. Do not call it again for that."
#: These stand in for the result of a call that waits while the chat goes on.
NOT_DECIDED = Result(
    "skipped", f"This call has not run: it still waits for a decision.{_COMES_LATER}"
)
NOT_FINISHED = Result("interrupted", f"This call is still being worked on.{_COMES_LATER}")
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


def system_request(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """Return what has to go before a conversation's later turns, when they are sent alone."""
    return [ModelRequest(parts)] if messages and (parts := system_prompt(messages)) else []


def starts_turn(message: ModelMessage) -> bool:
    return turn_time(message) is not None


def turn_time(message: ModelMessage) -> datetime | None:
    """Return the time of the prompt, if the message starts a turn."""
    if isinstance(message, ModelResponse) or (prompt := prompt_of(message)) is None:
        return None
    # Words that came with a tool's result are in the middle of a turn.
    has_results = any(isinstance(part, ToolReturnPart) for part in message.parts)
    return None if has_results else prompt.timestamp


def unanswered_calls(messages: Sequence[ModelMessage]) -> list[ToolCallPart]:
    """Return the calls in the last response that have no result."""
    answered: set[str] = set()
    for message in reversed(messages):
        if isinstance(message, ModelResponse) and not is_aside(message):
            return [call for call in message.tool_calls if call.tool_call_id not in answered]
        answered.update(p.tool_call_id for p in message.parts if isinstance(p, ToolReturnPart))
    return []


def is_stand_in(result: BaseToolReturnPart) -> bool:
    """Whether a result only says that the real one comes later."""
    return (result.outcome, result.content) in [NOT_DECIDED[:2], NOT_FINISHED[:2]]


def closing_results(calls: Iterable[ToolCallPart], known: Mapping[str, Result]) -> ModelRequest:
    """Answer calls that no run will: with what is known of each, or as of unknown outcome."""
    parts = []
    for call in calls:
        outcome, text, redacted = known.get(call.tool_call_id, UNKNOWN)
        is_private = call.ui_visibility == "private"
        parts.append(
            ToolReturnPart(
                call.tool_name,
                text,
                call.tool_call_id,
                outcome=outcome,
                ui_visibility="redacted" if redacted and not is_private else call.ui_visibility,
            )
        )
    return ModelRequest(parts)
