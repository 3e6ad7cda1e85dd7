"""Counting each request to a model where it is sent, whatever becomes of its response."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, partial
from itertools import islice
from typing import Any

from pydantic_ai.exceptions import UsageLimitExceeded
from pydantic_ai.messages import ModelMessage, ModelResponse, NativeToolReturnPart
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RunUsage

from conversation_kit.billing import prices
from conversation_kit.billing.recording import TOKENS, Use, by_model

from . import tokens
from .sub_agents import SubAgents


class OverBudget(UsageLimitExceeded):
    """A budget ran out during a run."""

    def __init__(self, told: str) -> None:
        super().__init__(told)
        #: What its owner is told. The base class adds advice for developers to its message.
        self.told = told


@dataclass(eq=False)
class Request:
    """A request that is under way."""

    model: Model
    messages: Sequence[ModelMessage]
    parameters: ModelRequestParameters
    #: Returns the response so far, once the provider has begun one.
    received: Callable[[], ModelResponse] | None = None

    @cached_property
    def size(self) -> int:
        return tokens.in_messages(self.messages) + tokens.beside_messages(self.parameters)

    def response(self) -> ModelResponse:
        if self.received:
            return self.received()
        name, provider = self.model.model_name, self.model.system
        return ModelResponse([], model_name=name, provider_name=provider, state="interrupted")

    def use(self) -> Use:
        return use_of(self.response(), lambda: self.size, self.model.model_name)


def use_of(response: ModelResponse, sent: Callable[[], int], asked_for: str = "") -> Use:
    """Return what the provider reported, with estimates for what it did not get to."""
    reported = response.usage
    # Some report a few tokens as they begin. Only models that run here end without a reason.
    runs_here = not response.provider_url
    has_ended = response.finish_reason or (runs_here and response.state == "complete")
    if has_ended and reported.input_tokens and (reported.output_tokens or not response.parts):
        return Use.of(response, asked_for)
    usage = copy(reported)
    usage.cost, usage.unmeasured_requests = None, 0
    # What the provider's own tools found is read by the model, not written by it.
    found = [part for part in response.parts if isinstance(part, NativeToolReturnPart)]
    read = tokens.in_messages([replace(response, parts=found)])
    usage.input_tokens = (reported.input_tokens or sent()) + read
    usage.output_tokens = max(reported.output_tokens, tokens.written_in(response))
    return Use.of(replace(response, usage=usage), asked_for, estimated=True)


def uses_in(messages: Sequence[ModelMessage], start: int = 0) -> list[Use]:
    """Return the uses of the responses from ``start`` on, for requests that no meter saw."""
    return [
        use_of(message, partial(tokens.in_messages, islice(messages, index)))
        for index, message in enumerate(messages)
        if index >= start and isinstance(message, ModelResponse)
    ]


class Meter:
    """Knows at every moment what a run has used. ``before_request`` may refuse the next one."""

    def __init__(self, before_request: Callable[[], Awaitable[None]] | None = None) -> None:
        self.before_request = before_request
        self.requests = 0
        #: The agent's own sum, to which its sub-agents and capabilities may add.
        self.counted = RunUsage()
        self.sub_agents = SubAgents(before_request)
        self._open: list[Request] = []
        self._ended: list[Use] = []
        #: What the provider said of each, which is what the agent has counted.
        self._reported: list[ModelResponse] = []

    def used(self, *, under_way: bool = True) -> list[Use]:
        """Return each model's use, the answering one's first."""
        own = [*self._ended, *(request.use() for request in self._open if under_way)]
        uses, explained = own[::-1], list(self._reported)
        for run in self.sub_agents.runs():
            uses += uses_in(run.messages, run.start)
            explained += run.responses if run.shares_usage else []
        return by_model([*uses, *_beyond(explained, self.counted)])

    @asynccontextmanager
    async def counting(self, request: Request) -> AsyncGenerator[None]:
        if self.before_request:
            await self.before_request()
        self.requests += 1
        self._open.append(request)
        is_abandoned = False
        try:
            yield
        except asyncio.CancelledError:
            is_abandoned = True
            raise
        finally:
            self._open.remove(request)
            if request.received or is_abandoned:  # A request that is turned down is free.
                self._ended.append(request.use())
                self._reported.append(replace(request.response(), parts=[]))


def _beyond(explained: Sequence[ModelResponse], counted: RunUsage) -> list[Use]:
    """Return what others added to the agent's sum, such as a capability's own agent."""
    more: dict[str, Any] = {
        name: max(getattr(counted, name) - sum(getattr(r.usage, name) for r in explained), 0)
        for name in TOKENS
    }
    if not any(more.values()):
        return []
    cost = (counted.cost or Decimal(0)) - sum(filter(None, map(prices.listed, explained)))
    return [Use(**more, cost=cost if cost > 0 else None)]


class MeteredModel(WrapperModel):
    """Shows each of a model's requests to a ``Meter``."""

    def __init__(self, wrapped: Model | str, meter: Meter) -> None:
        super().__init__(wrapped)
        self.meter = meter

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = Request(self.wrapped, messages, model_request_parameters)
        async with self.meter.counting(request):
            response = await super().request(messages, model_settings, model_request_parameters)
            request.received = lambda: response
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncGenerator[StreamedResponse]:
        request = Request(self.wrapped, messages, model_request_parameters)
        opening = super().request_stream(
            messages, model_settings, model_request_parameters, run_context
        )
        async with self.meter.counting(request), opening as stream:
            request.received = stream.get
            yield stream
