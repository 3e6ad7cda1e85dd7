"""Making each request one that the provider accepts, however the turns before it ended.

Only the request changes. What is stored stays whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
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


@dataclass(frozen=True, slots=True)
class OpenStep:
    """The step that a run goes on from. The agent's history has to end in its open calls."""

    response: ModelResponse
    #: The results that the agent was not given.
    results: Sequence[ModelMessage]
    #: What people said while the calls waited.
    asides: Sequence[ModelMessage]


class Sendable(AbstractCapability[Any]):
    """Takes out of a request what a cut answer, or another provider's, left in the history."""

    def __init__(self, open_step: OpenStep | None = None) -> None:
        self.open_step = open_step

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
        return await super().prepare_model_request(ctx, request_context)

    def _with_whole_step(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        if (step := self.open_step) is None:
            return messages
        for index, message in reversed([*enumerate(messages)]):
            if isinstance(message, ModelResponse) and message.timestamp == step.response.timestamp:
                results = [*takewhile(_is_request, messages[index + 1 :])]
                whole = [step.response, *step.results, *results, *step.asides]
                return [*messages[:index], *whole, *messages[index + 1 + len(results) :]]
        return messages


def _is_request(message: ModelMessage) -> bool:
    return message.kind == "request"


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
