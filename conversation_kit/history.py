"""The one module that reads and writes Pydantic AI's message JSON."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import ValidationError
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import from_json, to_json

from . import arrays
from .values import storable

#: The key in a message's ``metadata`` under which the kit keeps its marks.
MARKS = "conversation_kit"

SLICED_ABOVE = 2_000_000
SLICE_CHARS = 200_000

M = TypeVar("M", bound=ModelMessage)


class Result(NamedTuple):
    outcome: Literal["success", "denied", "interrupted"]
    text: str


UNKNOWN = Result(
    "interrupted", "The run ended before this call returned. It may or may not have taken effect."
)


@dataclass(frozen=True, slots=True)
class Record:
    """A conversation's text with its messages. Shared between chats, so never changed."""

    text: str | None = None
    messages: Sequence[ModelMessage] = ()
    #: Why the text cannot be read, without quoting it. Empty when it can.
    problem: str = ""

    @classmethod
    def parse(cls, text: str | None) -> "Record":
        if not text or text.isspace():
            return cls(text)
        try:
            return cls(text, _validate(text))
        except ValidationError as error:
            return cls(text, problem=describe(error))
        except (ValueError, TypeError, KeyError) as error:  # Raised by Pydantic AI's own checks.
            return cls(text, problem=type(error).__name__)

    def extended(self, messages: Sequence[ModelMessage]) -> "Record":
        """Append to the text itself: loading and dumping would rewrite the older messages."""
        if self.problem:
            raise ValueError("Text that cannot be read is never overwritten.")
        added = serialize(messages)
        if not (self.text and self.messages):
            return added
        if not (added.text and added.messages):
            return self
        text = f"{self.text.rstrip()[:-1]},{added.text[1:]}"
        return Record(text, [*self.messages, *added.messages])

    def split(self, index: int) -> tuple["Record", "Record"]:
        raw = from_json(self.text or "[]")
        return (
            Record(to_json(raw[:index]).decode(), self.messages[:index]),
            Record(to_json(raw[index:]).decode(), self.messages[index:]),
        )


def _validate(text: str) -> list[ModelMessage]:
    """Take a huge text in slices, since one call holds the GIL and with it every other chat."""
    if len(text) > SLICED_ABOVE:
        with suppress(ValueError, RecursionError):  # The whole text gives the better error.
            slices = arrays.slices(text, SLICE_CHARS)
            return [m for part in slices for m in ModelMessagesTypeAdapter.validate_json(part)]
    return ModelMessagesTypeAdapter.validate_json(text)


def describe(error: ValidationError) -> str:
    """Name the first fault and its place, without the input."""
    first = error.errors(include_url=False, include_input=False)[0]
    place = ".".join(map(str, first["loc"]))[:100]
    cause = "Unknown kind" if first["type"] == "union_tag_invalid" else first["msg"][:200]
    return f"{cause} at {place}" if place else cause


def serialize(messages: Sequence[ModelMessage]) -> Record:
    """Turn messages into a record that is certain to load again."""
    record = Record.parse(dump(messages))
    if record.problem:
        text = dump(storable(list(messages)))
        return Record(text, ModelMessagesTypeAdapter.validate_json(text))
    return record


def dump(messages: Sequence[ModelMessage]) -> str:
    try:
        data = ModelMessagesTypeAdapter.dump_json(list(messages), warnings=False)
    except ValueError:  # A run can succeed with half an emoji, or an object, in its messages.
        data = ModelMessagesTypeAdapter.dump_json(storable(list(messages)), warnings=False)
    return data.decode()


def load(data: object) -> list[ModelMessage]:
    """Validate messages that are already parsed JSON."""
    return ModelMessagesTypeAdapter.validate_json(to_json(data))


def marks(message: ModelMessage) -> Mapping[str, Any]:
    found = message.metadata and message.metadata.get(MARKS)
    return found if isinstance(found, dict) else {}


def marked(message: M, **new: object) -> M:
    metadata = {**(message.metadata or {}), MARKS: {**marks(message), **new}}
    return replace(message, metadata=metadata)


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
        if isinstance(message, ModelResponse):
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
