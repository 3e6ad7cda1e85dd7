"""What a run's messages lack when it ends, and Pydantic AI keeps only in memory."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    TextPart,
)

from conversation_kit import history
from conversation_kit.text.cleaning import fix_surrogates


def with_answer(messages: list[ModelMessage], output: str | None) -> list[ModelMessage]:
    """Keep a text that a validator, an output function or a hook made."""
    if output is None:
        return messages
    responses = [message for message in messages if isinstance(message, ModelResponse)]
    if not responses:
        return [*messages, ModelResponse([TextPart(output)])]
    texts = [part.content for part in responses[-1].parts if isinstance(part, TextPart)]
    # Text before a call of a provider's own tool is no part of the output.
    if any(fix_surrogates("".join(texts[start:])) == output for start in range(len(texts))):
        return messages
    return [*messages[:-1], history.marked(messages[-1], answer=output)]


def with_rejection(messages: list[ModelMessage], last: ModelResponse | None) -> list[ModelMessage]:
    """Mark a response that used up the retries, and so has no feedback after it."""
    if messages and last and messages[-1].parts == last.parts:
        return [*messages[:-1], history.marked(messages[-1], rejected=True)]
    return messages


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
