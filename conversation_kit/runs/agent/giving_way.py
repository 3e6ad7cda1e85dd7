"""Letting other chats go on while Pydantic AI works through a very long history.

It passes over the whole history dozens of times for each request, on the event loop. A pause at
each hook cuts that into stretches, and other chats wait only for the longest.
"""

import asyncio
from typing import Any, Self

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import ModelRequestContext

#: With fewer messages, all the stretches together are too short to be noticed.
MANY_MESSAGES = 1500
#: About half of what an average stretch takes.
SECONDS_PER_MESSAGE = 5e-6


class GivingWay(AbstractCapability[Any]):
    """Pauses between the steps of a run, and changes nothing."""

    def __init__(self, messages: int) -> None:
        self.seconds = messages * SECONDS_PER_MESSAGE

    async def pause(self) -> None:
        await asyncio.sleep(self.seconds)

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        await self.pause()
        return self

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        await self.pause()
        return node

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        await self.pause()
        return request_context

    prepare_model_request = before_model_request
