"""Making each request one that the provider accepts, however the turns before it ended.

Only the request changes. What is stored stays whole.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ModelResponsePart,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)
from pydantic_ai.models import ModelRequestContext


class Sendable(AbstractCapability[Any]):
    """Takes out of a request what a cut answer, or another provider's, left in the history."""

    def __init__(self, resumed_step: Sequence[ModelMessage] = ()) -> None:
        #: A step of which the agent was given only the calls that have yet to run.
        self.resumed_step = resumed_step

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        provider, messages = request_context.model.system, []
        for message in self._with_whole_step(request_context.messages):
            if isinstance(message, ModelResponse) and not _is_plain(message):
                message = replace(message, parts=_sendable_parts(message, provider))
                if not message.parts:
                    continue
            messages.append(message)
        request_context.messages = messages
        return request_context

    def _with_whole_step(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        for index in reversed(range(len(messages) if self.resumed_step else 0)):
            message = messages[index]
            is_it = message.timestamp == self.resumed_step[0].timestamp
            if is_it and isinstance(message, ModelResponse):
                return [*messages[:index], *self.resumed_step, *messages[index + 1 :]]
        return messages


def _is_plain(response: ModelResponse) -> bool:
    return response.state == "complete" and all(
        type(part) is ToolCallPart or (type(part) is TextPart and not _is_blank(part))
        for part in response.parts
    )


def _is_blank(part: TextPart) -> bool:
    return not part.content or part.content.isspace()


def _sendable_parts(response: ModelResponse, provider: str) -> list[ModelResponsePart]:
    is_cut = response.state in {"interrupted", "incomplete"}
    returned = {p.tool_call_id for p in response.parts if isinstance(p, NativeToolReturnPart)}
    parts: list[ModelResponsePart] = []
    for part in response.parts:
        match part:
            case ThinkingPart() if is_cut or not _is_signed_by(provider, part):
                continue  # It would be refused, or sent as words that someone said.
            case TextPart() if _is_blank(part) and (is_cut or not _has_id_from(provider, part)):
                continue
            case NativeToolCallPart() if is_cut and part.tool_call_id not in returned:
                continue
            case TextPart() | ToolCallPart() if is_cut:
                parts.append(replace(part, id=None))  # The id ties it to reasoning that is gone.
            case _:
                parts.append(part)
    while parts and isinstance(parts[-1], ThinkingPart):  # Reasoning needs what it led to.
        parts.pop()
    return parts


def _is_signed_by(provider: str, part: ThinkingPart) -> bool:
    return _is_from(provider, part) and bool(part.signature or part.id or part.provider_details)


def _has_id_from(provider: str, part: TextPart) -> bool:
    return _is_from(provider, part) and bool(part.id)


def _is_from(provider: str, part: TextPart | ThinkingPart) -> bool:
    # A fallback model's name lists those of its providers.
    return bool(part.provider_name and part.provider_name in provider)
