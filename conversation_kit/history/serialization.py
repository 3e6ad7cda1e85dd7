"""Reading and writing Pydantic AI's message JSON."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
)
from pydantic_core import from_json, to_json

from conversation_kit.concurrency.tasks import TURN_SECONDS
from conversation_kit.db.encryption import Sealed
from conversation_kit.text import json_arrays
from conversation_kit.text.json_values import storable

SLICED_ABOVE = 2_000_000
SLICE_CHARS = 200_000


@dataclass(frozen=True, slots=True)
class ParsedHistory:
    """A conversation's text with its messages. Shared between chats, so never changed."""

    text: str | None = None
    messages: Sequence[ModelMessage] = ()
    #: Why the text cannot be read, without quoting it. Empty when it can.
    problem: str = ""

    @classmethod
    def parse(cls, text: str | None) -> "ParsedHistory":
        if isinstance(text, Sealed):
            return cls(text, problem="Its encryption key is missing")
        if not text or text.isspace():
            return cls(text)
        try:
            return cls(text, _validate(text))
        except ValidationError as error:
            return cls(text, problem=describe(error))
        except (ValueError, TypeError, KeyError) as error:  # Raised by Pydantic AI's own checks.
            return cls(text, problem=type(error).__name__)

    def extended(self, messages: Sequence[ModelMessage]) -> "ParsedHistory":
        """Append to the text itself: loading and dumping would rewrite the older messages."""
        if self.problem:
            raise ValueError("Text that cannot be read is never overwritten.")
        added = serialize(messages)
        if not (self.text and self.messages):
            return added
        if not (added.text and added.messages):
            return self
        text = self.text.rstrip()[:-1]
        text += f",{added.text[1:]}"  # In place: a second copy of megabytes would hold the GIL too.
        return ParsedHistory(text, [*self.messages, *added.messages])

    def split(self, index: int) -> tuple["ParsedHistory", "ParsedHistory"]:
        raw = from_json(self.text or "[]")
        return (
            ParsedHistory(to_json(raw[:index]).decode(), self.messages[:index]),
            ParsedHistory(to_json(raw[index:]).decode(), self.messages[index:]),
        )


def _validate(text: str) -> list[ModelMessage]:
    """Take a huge text in slices, since one call holds the GIL and with it every other chat."""
    if len(text) > SLICED_ABOVE:
        with suppress(ValueError, RecursionError):  # The whole text gives the better error.
            messages: list[ModelMessage] = []
            for part in json_arrays.slices(text, SLICE_CHARS):
                messages += ModelMessagesTypeAdapter.validate_json(part)
                time.sleep(TURN_SECONDS)  # Or others wait for the GIL after each system call.
            return messages
    return ModelMessagesTypeAdapter.validate_json(text)


def describe(error: ValidationError, *, after: int = 0) -> str:
    """Name the first fault and its place, without the input.

    If the input was the rest of a list, ``after`` is the number of items before it.
    """
    first = error.errors(include_url=False, include_input=False)[0]
    steps = (int(first["loc"][0]) + after, *first["loc"][1:]) if after else first["loc"]
    place = ".".join(map(str, steps))[:100]
    cause = "Unknown kind" if first["type"] == "union_tag_invalid" else first["msg"][:200]
    return f"{cause} at {place}" if place else cause


def serialize(messages: Sequence[ModelMessage]) -> ParsedHistory:
    """Turn messages into a text that is certain to load again."""
    parsed = ParsedHistory.parse(dump(messages))
    if parsed.problem:
        text = dump(storable(list(messages)))
        return ParsedHistory(text, ModelMessagesTypeAdapter.validate_json(text))
    return parsed


def dump(messages: Sequence[ModelMessage]) -> str:
    try:
        data = ModelMessagesTypeAdapter.dump_json(list(messages), warnings=False)
    except ValueError:  # A run can succeed with half an emoji, or an object, in its messages.
        data = ModelMessagesTypeAdapter.dump_json(storable(list(messages)), warnings=False)
    return data.decode()


def load(data: object) -> list[ModelMessage]:
    """Validate messages that are already parsed JSON."""
    return ModelMessagesTypeAdapter.validate_json(to_json(data))
