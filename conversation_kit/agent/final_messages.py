"""What a run's messages lack when it ends, and Pydantic AI keeps only in memory."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
)

from conversation_kit import history


def with_enqueued(
    messages: list[ModelMessage], parts: Sequence[ModelRequestPart]
) -> list[ModelMessage]:
    """Keep what tools had enqueued for the model when the run paused."""
    if not parts:
        return messages
    if messages and isinstance(last := messages[-1], ModelRequest):
        return [*messages[:-1], replace(last, parts=[*last.parts, *parts])]
    return [*messages, ModelRequest(parts)]


def with_marks(messages: list[ModelMessage], **marks: object) -> list[ModelMessage]:
    return (
        [*messages[:-1], history.marked(messages[-1], **marks)] if messages and marks else messages
    )
