"""The one way from the model to people.

The site's code has its say in up to three places: on the stream, on each whole response, and on
the run's output. Words wait here until the last of those that the agent has. What then passes goes
to the run's log, and is marked on the stored message, so that every later reader gets the same.
"""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_core import to_json

from conversation_kit import history
from conversation_kit.history import steps, transcript, withholding
from conversation_kit.history.withholding import Part
from conversation_kit.text.cleaning import fix_surrogates

from . import guards
from .recorder import Recorder

#: A message's kind, and its number among the run's responses or among its requests with results.
Key = tuple[str, int]
Parts = Sequence[ai.ModelResponsePart]


class Gate:
    """Follows one run, and knows what of each of its messages has passed."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.guards = guards.Guards()
        self.streams_before_validation = False
        #: Whether the agent checks its output by other means than a capability.
        self.validates = False
        #: Whether the stream's guards changed the latest response.
        self.altered = False
        self._has_own_methods = False
        self._ctx: RunContext[Any] | None = None
        self._latest_start: ai.PartStartEvent | None = None
        # The response under way as the model wrote it, and the latest as its guards left it.
        self._written: Parts | None = None
        self._judged: Parts = ()
        self._results: dict[str, ai.ToolReturnPart] = {}
        self._rejected: ai.ModelResponse | None = None
        self._answer: str | None = None
        self._finished = False
        #: For each message that has been judged. ``None`` if all of it has passed.
        self._passed: dict[Key, Sequence[Part] | None] = {}

    def set_up(self, agent: AbstractAgent[Any, Any], *, streams_before_validation: bool) -> None:
        self.streams_before_validation = streams_before_validation
        self._has_own_methods = guards.has_own_methods(agent)
        self.validates = self._has_own_methods or guards.runs_code(agent.output_type)

    def note_written(self, response: ai.ModelResponse) -> None:
        """Take a response before the site's hooks do, which may edit its parts in place."""
        self._written = [copy(part) for part in response.parts]

    async def begin_step(self, ctx: RunContext[Any], messages: Sequence[ai.ModelMessage]) -> None:
        """Judge what the last step added. A step is a request to the model, or its tools' turn."""
        await self._judge(messages)
        self.recorder.begin_step()
        self._results = {}
        # At each step, since a capability may be made for one.
        assert ctx.root_capability
        self._ctx, self.guards = ctx, guards.of_capabilities(ctx.root_capability)
        self.recorder.holding = self._holds_output or (
            self.guards.response and not self.streams_before_validation
        )

    def take(self, event: ai.AgentStreamEvent) -> None:
        """Take an event that has come through the stream's guards."""
        match event:
            case ai.PartStartEvent():
                self._latest_start, self._rejected = event, None
            case ai.ModelResponseRejectedEvent():
                self._rejected = event.response
            case ai.FunctionToolResultEvent(part=part) | ai.OutputToolResultEvent(part=part):
                self._results[part.tool_call_id] = part
                if self._holds_output and isinstance(event, ai.OutputToolResultEvent):
                    return  # It may quote what was turned down.
        self.recorder.record(event)

    def take_words(self, part: ai.ModelResponsePart, event: ai.PartDeltaEvent) -> bool:
        """Take words straight from the model, if no code of the site's would see them otherwise."""
        start = self._latest_start
        if self._has_stream_guards or start is None or start.part is not part:
            return False
        self.recorder.record(ai.PartDeltaEvent(index=start.index, delta=event.delta))
        return True

    async def finish(self, messages: Sequence[ai.ModelMessage], output: Any, *, text: bool) -> None:
        """Let the run's output pass. It is a text, or what JSON holds of it, or a file."""
        await self._judge(messages)
        responses = [(key, m) for key, m in _keyed(messages) if isinstance(m, ai.ModelResponse)]
        key, last = responses[-1] if responses else (None, ai.ModelResponse([]))
        passing: Parts = []
        if not text:
            if self._holds_output:
                passing = await self._as_streamed(_parts_for(output, last, messages[-1:]))
        elif (start := _start_of(output, last)) is not None:
            passing = [part for part in self._judged if isinstance(part, ai.TextPart)][start:]
        else:
            parts = await self._as_streamed([ai.TextPart(output)])
            self._answer = ai.ModelResponse(parts).text or ""
        if key and self._holds_output:
            files = [p for p in self._judged if text and isinstance(p, ai.FilePart)]
            self._passed[key] = [*filter(_is_a_tools, self._judged), *passing, *files]
        self._finished = True

    async def pause(self, messages: Sequence[ai.ModelMessage]) -> None:
        await self._judge(messages)
        self._finished = True

    def marked(self, messages: Sequence[ai.ModelMessage]) -> list[ai.ModelMessage]:
        """Note on each judged message what has passed."""
        return [_showing(m, self._passed.get(key)) if key else m for key, m in _keyed(messages)]

    def under_way(self) -> list[ai.ModelMessage]:
        """Return the response that is being streamed, as far as it has passed."""
        parts = self.recorder.parts_in_order()
        return [self._cut(ai.ModelResponse(parts, state="interrupted"))] if parts else []

    def as_ended(self, messages: Sequence[ai.ModelMessage]) -> list[ai.ModelMessage]:
        """Return the messages of a run that has ended, however it did."""
        for key, message in _keyed(messages):
            if key and key not in self._passed and isinstance(message, ai.ModelRequest):
                self._passed[key] = self._passed_results(message)
        ended = self.marked(messages)
        if self._finished:
            return self._with_answer(ended)
        if ended and self._rejected and ended[-1].parts == self._rejected.parts:
            return [*ended[:-1], history.marked(ended[-1], rejected=True)]  # No feedback follows.
        # What the guards never got to see the end of is kept for nobody.
        for index, (key, message) in reversed([*enumerate(_keyed(ended))]):
            if isinstance(message, ai.ModelResponse):
                kept = message if key in self._passed else self._cut(message)
                ended[index] = withholding.without_withheld_words(kept)
                break
        return ended

    @property
    def _has_stream_guards(self) -> bool:
        return self.guards.stream or self._has_own_methods

    @property
    def _holds_output(self) -> bool:
        return (self.validates or self.guards.output) and not self.streams_before_validation

    async def _judge(self, messages: Sequence[ai.ModelMessage]) -> None:
        for key, message in _keyed(messages):
            if not key or key in self._passed:
                continue
            if isinstance(message, ai.ModelRequest):
                self._passed[key] = self._passed_results(message)
            elif message is messages[-1]:
                self._passed[key] = await self._passed_response(message)
            elif self._written is None:  # The site's code put it there.
                self._passed[key] = None
            else:  # A hook turned it down, so nothing more of it passes.
                self._passed[key] = self._released()
        self._written = None

    async def _passed_response(self, response: ai.ModelResponse) -> Parts | None:
        streamed, final = self.recorder.parts_in_order(), response.parts
        written = final if self._written is None else self._written
        self.altered = not (self._same(streamed, final) or self._same(streamed, written))
        if not self.altered:
            self._judged = final
        elif self._same(written, final):
            self._judged = streamed
        else:
            self._judged = await self._as_streamed(final)
        passed = [*filter(_is_a_tools, self._judged)] if self._holds_output else self._judged
        if self.recorder.holding:
            self.recorder.release(passed)
        return None if passed is final else passed

    def _passed_results(self, request: ai.ModelRequest) -> Sequence[Part] | None:
        if not self._has_stream_guards:
            return None
        return [
            self._results.get(part.tool_call_id) or _redacted(part)
            if isinstance(part, ai.ToolReturnPart)
            else part
            for part in request.parts
        ]

    async def _as_streamed(self, parts: Parts) -> Parts:
        """The stream's guards changed a response and others rewrote it. Both must hold."""
        if not (self.altered and self._ctx and (root := self._ctx.root_capability)):
            return parts
        listener = Recorder(self.recorder.log, ())
        listener.holding = True
        async for event in root.wrap_run_event_stream(self._ctx, stream=_events_of(parts)):
            listener.record(event)
        return listener.parts_in_order()

    def _released(self) -> Parts:
        return [] if self.recorder.holding else self.recorder.parts_in_order()

    def _cut(self, response: ai.ModelResponse) -> ai.ModelResponse:
        """Leave of a response what was released, and what the provider's own tools did."""
        released = self._released()
        if self._same(released, response.parts):
            return response
        if response.state == "complete":
            return _showing(response, released)
        known = {(type(p), p.tool_call_id) for p in released if isinstance(p, NATIVE)}
        native = (p for p in response.parts if isinstance(p, NATIVE))
        parts = [*released, *(p for p in native if (type(p), p.tool_call_id) not in known)]
        return _showing(replace(response, parts=parts), released)

    def _with_answer(self, messages: list[ai.ModelMessage]) -> list[ai.ModelMessage]:
        """Keep a text that a validator, an output function or a hook made."""
        if self._answer is None:
            return messages
        if not any(isinstance(message, ai.ModelResponse) for message in messages):
            return [*messages, ai.ModelResponse([ai.TextPart(self._answer)])]
        return [*messages[:-1], history.marked(messages[-1], answer=self._answer)]

    def _same(self, some: Parts, others: Parts) -> bool:
        if list(some) == list(others):
            return True
        read = [list(_read(parts).values()) for parts in (some, others)]
        if not self._has_stream_guards:  # A provider may add citations with no event.
            read = [[replace(entry, activities=(), files=()) for entry in each] for each in read]
        return read[0] == read[1]


NATIVE = (ai.NativeToolCallPart, ai.NativeToolReturnPart)


def _keyed(messages: Sequence[ai.ModelMessage]) -> Iterator[tuple[Key | None, ai.ModelMessage]]:
    counts: Counter[str] = Counter()
    for message in messages:
        if isinstance(message, ai.ModelResponse) or steps.results_in([message]):
            counts[message.kind] += 1
            yield (message.kind, counts[message.kind]), message
        else:
            yield None, message


def _read(parts: Sequence[Part]) -> dict[int, transcript.Entry]:
    """Return what there is to read in some parts, by place."""
    joined = withholding.joined(parts).items()
    return {n: entry for n, part in joined if (entry := transcript.entry_for(part, staff=True))}


def _showing(message: withholding.M, passed: Sequence[Part] | None) -> withholding.M:
    if passed is None or list(passed) == list(message.parts):
        return message
    own, parts = _read(message.parts), withholding.joined(passed)
    places = list(own)
    items: list[int | Part] = []
    for place, entry in _read(passed).items():
        same = next((n for n in own if own[n] == entry and n not in items), None)
        items.append(parts[place] if same is None else same)
    return message if items == places else withholding.showing(message, items)


def _is_a_tools(part: ai.ModelResponsePart) -> bool:
    """Whether it is a tool's call or result. No check of the output could change those."""
    is_tools = isinstance(part, ai.BaseToolCallPart | ai.BaseToolReturnPart)
    return is_tools and getattr(part, "tool_kind", None) != "output"


def _start_of(output: str, response: ai.ModelResponse) -> int | None:
    """Return at which of a response's texts the output begins, if the model wrote it."""
    texts = [part.content for part in response.parts if isinstance(part, ai.TextPart)]
    # Text before a call of a provider's own tool is no part of the output.
    starts = (n for n in range(len(texts)) if fix_surrogates("".join(texts[n:])) == output)
    return next(starts, None)


def _parts_for(output: Any, response: ai.ModelResponse, after: Sequence[ai.ModelMessage]) -> Parts:
    """Return an output that is not text, in the form in which the model gave it."""
    if isinstance(output, ai.BinaryContent):
        return [ai.FilePart(output)]
    taken = {part.tool_call_id for part in steps.results_in(after) if part.outcome == "success"}
    for call in response.tool_calls:
        if call.tool_kind == "output" and call.tool_call_id in taken:
            is_same = call.args_as_dict() == output
            return [call if is_same else replace(call, args=to_json(output).decode())]
    return [] if output is None else [ai.TextPart(to_json(output).decode())]


def _redacted(result: ai.ToolReturnPart) -> ai.ToolReturnPart:
    return replace(result, content=transcript.REDACTED, metadata=None)


async def _events_of(parts: Parts) -> AsyncIterator[ai.AgentStreamEvent]:
    for index, part in enumerate(parts):
        if isinstance(part, ai.TextPart):
            yield ai.PartStartEvent(index=index, part=replace(part, content=""))
            yield ai.PartDeltaEvent(index=index, delta=ai.TextPartDelta(part.content))
        else:
            yield ai.PartStartEvent(index=index, part=part)
        yield ai.PartEndEvent(index=index, part=part)
