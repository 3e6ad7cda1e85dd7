"""The requests that the kit itself makes of a model during a run: summaries and probes."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from conversation_kit.billing import prices


async def send(
    ctx: RunContext[Any],
    model: Model,
    messages: Sequence[ModelMessage],
    settings: ModelSettings | None,
    parameters: ModelRequestParameters,
    *,
    enough: Callable[[ModelResponse], bool],
) -> ModelResponse:
    """Read the response until it ends or is ``enough``, since the rest would be paid for."""
    if limits := ctx.usage_limits:
        limits.check_tokens(ctx.usage)
        limits.check_cost(ctx.usage, warn_if_cost_unavailable=False)
    # The run's meter is one of the wrappers, and the site's may keep things from a provider.
    model = (ctx.root_capability and ctx.root_capability.get_wrapper_model(model)) or model
    async with model_request_stream(
        model, messages, model_settings=settings, model_request_parameters=parameters
    ) as stream:
        try:
            async for _ in stream:
                if enough(stream.get()):
                    break
        finally:
            response = stream.get()
            usage = copy(response.usage)
            usage.cost = prices.listed(response)
            ctx.usage.incr(usage)
            ctx.usage.requests += 1
    return response
