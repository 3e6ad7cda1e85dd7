"""Telling what a run said from what the site's history processors wrote for the model."""

from collections.abc import Sequence
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapModelRequestHandler,
)
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse
from pydantic_ai.models import ModelRequestContext


class Processing(AbstractCapability[Any]):
    """Notes the summaries and rebuilt copies that Pydantic AI would count as the run's messages.

    Stored, a copy would repeat a turn, and a summary would be taken for the user's question.
    """

    def __init__(self) -> None:
        # By id. The messages are held so that no other takes their ids.
        self._unprocessed: dict[int, ModelMessage] = {}
        self._written: dict[int, ModelMessage] = {}

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def wrote(self, message: ModelMessage) -> bool:
        return id(message) in self._written

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        self._unprocessed = {id(message): message for message in ctx.messages}
        return await handler(request_context)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        for message in _without_additions(ctx.messages, ctx.run_id):
            # Pydantic AI itself knows a copy that has kept the run's id for what it is.
            if id(message) not in self._unprocessed and message.run_id != ctx.run_id:
                self._written[id(message)] = message
        return request_context


def _without_additions(
    messages: Sequence[ModelMessage], run_id: str | None
) -> Sequence[ModelMessage]:
    """Leave out what was appended to the run's own request, which stands for nothing else."""
    own = [index for index, message in enumerate(messages) if message.run_id == run_id]
    return messages[: own[-1]] if own and isinstance(messages[own[-1]], ModelRequest) else messages
