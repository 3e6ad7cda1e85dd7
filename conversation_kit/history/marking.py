"""What the kit notes on a message, in its metadata."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from pydantic_ai.messages import ModelMessage

#: The key in a message's ``metadata`` under which the kit keeps its marks.
MARKS = "conversation_kit"
#: The mark on a summary: how many of the turns stored before it the compaction kept as they were.
KEPT_TURNS = "kept_turns"

M = TypeVar("M", bound=ModelMessage)


def marks(message: ModelMessage) -> Mapping[str, Any]:
    found = message.metadata and message.metadata.get(MARKS)
    return found if isinstance(found, dict) else {}


def marked(message: M, **new: object) -> M:
    metadata = {**(message.metadata or {}), MARKS: {**marks(message), **new}}
    return replace(message, metadata=metadata)


def unmarked(message: M, *names: str) -> M:
    kept = {name: value for name, value in marks(message).items() if name not in names}
    return replace(message, metadata={**(message.metadata or {}), MARKS: kept})
