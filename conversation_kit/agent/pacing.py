"""Merging a model's deltas before the agent's own, costly, event pipeline sees them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import ModelConnectionError, ModelTimeoutError
from pydantic_ai.messages import (
    ModelResponse,
    ModelResponsePart,
    ModelResponseStreamEvent,
    NativeToolCallPart,
    PartDeltaEvent,
    PartStartEvent,
    TextPartDelta,
    ThinkingPartDelta,
)
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RequestUsage

from conversation_kit.conf import conf

from . import failures

#: The longest that a delta is held back.
INTERVAL = 0.05
#: How many events to read before letting other tasks run, if the model never waits.
BURST = 256
#: Where Pydantic AI leaves a stream's iterator once it has peeked at the first event. The name is
#: private, so a release without it gets no pacing, and fails a test.
PEEKED = "_event_iterator"
#: The states of a response whose stream was neither cancelled nor paused by its provider.
ENDED = frozenset({"complete", "incomplete"})


#: Is offered more words for a part that has started, and says whether it took them.
Shortcut = Callable[[ModelResponsePart, PartDeltaEvent], bool]
#: Raises if a stream's usage so far is beyond the run's limits.
Check = Callable[[RequestUsage], None]
#: Raises if the model has written too much.
Count = Callable[[ModelResponseStreamEvent], None]


class Pacing:
    """What one run does with its model's streams."""

    def __init__(self, shortcut: Shortcut, count: Count) -> None:
        self.shortcut, self.count = shortcut, count
        self.check: Check | None = None

    def take_limits(self, ctx: RunContext[Any]) -> None:
        # The agent checks its limits at each event that it sees, which here is far too seldom.
        if (limits := ctx.usage_limits) and limits.has_token_limits():
            self.check = lambda usage: limits.check_tokens(ctx.usage + usage)

    def paced(self, model: Model) -> Model:
        return PacedModel(model, self) if hasattr(StreamedResponse, PEEKED) else model


class PacedModel(WrapperModel):
    """Wraps each of a model's streams in a ``PacedResponse``."""

    def __init__(self, wrapped: Model, pacing: Pacing) -> None:
        super().__init__(wrapped)
        self.pacing = pacing

    @asynccontextmanager
    async def request_stream(self, *args: Any, **kwargs: Any) -> AsyncGenerator[StreamedResponse]:
        async with super().request_stream(*args, **kwargs) as response:
            paced = PacedResponse(response, self.pacing)
            try:
                yield paced
            finally:
                await paced.stop_reading()


class PacedResponse(StreamedResponse):
    """Reads ahead in a task of its own, so that a pause in the model holds nothing back."""

    def __init__(self, wrapped: StreamedResponse, pacing: Pacing) -> None:
        super().__init__(wrapped.model_request_parameters)
        self.wrapped, self.shortcut = wrapped, pacing.shortcut
        self.check, self.count = pacing.check, pacing.count
        self._events = self._get_event_iterator()
        self._waiting: list[ModelResponseStreamEvent] = []
        self._ready = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._reader: asyncio.Task[None] | None = None

    def __aiter__(self) -> AsyncIterator[ModelResponseStreamEvent]:
        # The wrapped response has added the part ends and the final result already.
        return getattr(self, PEEKED, None) or self._events

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        self._reader = reader = asyncio.create_task(self._read_until_silent())
        reader.add_done_callback(lambda _: self._ready.set())
        started: dict[int, ModelResponsePart] = {}
        while self._waiting or not reader.done():
            await self._ready.wait()
            self._ready.clear()
            batch, self._waiting = self._waiting, []
            for event in merged(batch):
                if isinstance(event, PartStartEvent):
                    started[event.index] = event.part
                if not self._took_shortcut(event, started):
                    yield event
        reader.result()

    def _took_shortcut(
        self, event: ModelResponseStreamEvent, started: dict[int, ModelResponsePart]
    ) -> bool:
        if (index := _part_of_plain_words(event)) not in started:
            return False
        assert isinstance(event, PartDeltaEvent)
        return self.shortcut(started[index], event)

    async def _read_until_silent(self) -> None:
        """Up to the first event, the request's ``first_event_timeout`` sees to silence."""
        try:
            async with asyncio.timeout(None) as timeout:
                await self._read(Silence(timeout))
        except TimeoutError as error:
            if not timeout.expired():
                raise
            raise ModelTimeoutError(self.model_name, "The model fell silent.") from error

    async def _read(self, silence: "Silence") -> None:
        loop = asyncio.get_running_loop()
        sent = 0.0
        async for event in self.wrapped:
            silence.end(event, loop.time())
            self.count(event)
            if self.check:
                self.check(self.wrapped.usage)
            self._waiting.append(event)
            if not isinstance(event, PartDeltaEvent):
                self._ready.set()
                sent = 0.0  # A part's start may be empty, and its first words must not wait.
            elif len(self._waiting) == 1 or not sent:
                now = loop.time()
                if not sent or now - sent >= INTERVAL:
                    self._ready.set()
                    sent = now
                else:
                    sent = now + INTERVAL
                    self._timer = loop.call_at(sent, self._ready.set)
            if len(self._waiting) % BURST == 0:
                await asyncio.sleep(0)
        # Or Pydantic AI would run its calls, or blame the model for half a thought.
        response = self.wrapped.get()
        if response.state in ENDED and failures.fault_in(response, None) == "model_connection":
            raise ModelConnectionError(self.model_name, "The stream ended before the answer did.")

    async def stop_reading(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._reader and self._reader.cancel():
            await asyncio.wait([self._reader])
        if self._reader and not self._reader.cancelled():
            self._reader.exception()  # Seen, or asyncio logs an error that nobody waited for.

    def get(self) -> ModelResponse:
        return self.wrapped.get()

    async def close_stream(self) -> None:
        await self.wrapped.cancel()

    def get_stream_cancel_errors(self) -> tuple[type[BaseException], ...]:
        return self.wrapped.get_stream_cancel_errors()

    @property
    def usage(self) -> RequestUsage:
        return self.wrapped.usage

    @property
    def model_name(self) -> str:
        return self.wrapped.model_name

    @property
    def provider_name(self) -> str | None:
        return self.wrapped.provider_name

    @property
    def provider_url(self) -> str | None:
        return self.wrapped.provider_url

    @property
    def timestamp(self) -> datetime:
        return self.wrapped.timestamp


class Silence:
    """Keeps a stream's timeout ``MAX_SILENCE_SECONDS`` after its latest event."""

    def __init__(self, timeout: asyncio.Timeout) -> None:
        self.timeout, self.seconds = timeout, conf.MAX_SILENCE_SECONDS
        self._in_a_tool = False

    def end(self, event: ModelResponseStreamEvent, now: float) -> None:
        if isinstance(event, PartStartEvent):  # The provider's own tools take their time.
            self._in_a_tool = isinstance(event.part, NativeToolCallPart)
        if self._in_a_tool or not self.seconds:
            self.timeout.reschedule(None)
        elif (self.timeout.when() or 0) < now + self.seconds:
            self.timeout.reschedule(now + self.seconds * 1.01)  # Or each token costs a new timer.


def merged(events: Sequence[ModelResponseStreamEvent]) -> Iterator[ModelResponseStreamEvent]:
    for index, group in groupby(events, _part_of_plain_words):
        if index is None:
            yield from group
        else:
            deltas: list[Any] = [event.delta for event in group]  # type: ignore[union-attr]
            words = "".join(delta.content_delta for delta in deltas)
            yield PartDeltaEvent(index=index, delta=replace(deltas[0], content_delta=words))


def _part_of_plain_words(event: ModelResponseStreamEvent) -> int | None:
    """Return the part's index if the event adds words to it and nothing else."""
    if not isinstance(event, PartDeltaEvent):
        return None
    delta = event.delta
    if isinstance(delta, TextPartDelta):
        plain = not (delta.citations_delta or delta.provider_details)
    elif isinstance(delta, ThinkingPartDelta):
        plain = bool(delta.content_delta) and not (delta.signature_delta or delta.provider_details)
    else:
        plain = False
    return event.index if plain else None
