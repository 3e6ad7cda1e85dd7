"""``Assistant.screen_output``, as the first of the guards on what the model writes."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ContentFilterError
from pydantic_core import from_json, to_json

from conversation_kit.assistants import Assistant, call_hook
from conversation_kit.exceptions import Refused
from conversation_kit.history import transcript, withholding
from conversation_kit.requests import RunRequest
from conversation_kit.text.json_values import with_texts

BREAK = re.compile(r"(\n[ \t\r]*\n)")


class Paragraphs:
    """Asks the hook about each paragraph of one run, once."""

    def __init__(self, assistant: Assistant, request: RunRequest) -> None:
        self.hook, self.request = assistant.screen_output, request
        self._passed: dict[str, str] = {"": ""}

    async def screened(self, text: str) -> str:
        return "".join([await self._one(piece) for piece in BREAK.split(text)])

    async def _one(self, piece: str) -> str:
        if (words := piece.strip()) not in self._passed:
            try:
                passed: object = await call_hook(self.hook, self.request, words)
            except Refused as refusal:
                raise ContentFilterError(f"screen_output refused: {refusal.code}") from refusal
            if not isinstance(passed, str):
                raise TypeError("screen_output returns a text, or raises Refused.")
            self._passed[words] = passed
            for paragraph in BREAK.split(passed):  # It comes by again, in the run's output.
                self._passed.setdefault(paragraph.strip(), paragraph.strip())
        return piece.replace(words, self._passed[words], 1)


class Screening(AbstractCapability[Any]):
    """Innermost, so that nothing else ever has the words that the hook takes out."""

    def __init__(self, paragraphs: Paragraphs) -> None:
        self.screened = paragraphs.screened

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[ai.AgentStreamEvent]
    ) -> AsyncIterator[ai.AgentStreamEvent]:
        # By part index: the words of a paragraph that has not ended, and a structured output.
        held: dict[int, Words] = {}
        outputs: dict[int, ai.ToolCallPart] = {}
        async for event in stream:
            match event:
                case ai.PartStartEvent(
                    index=index, part=ai.ToolCallPart(tool_kind="output") as call
                ):
                    outputs[index] = call
                case ai.PartDeltaEvent(index=index, delta=ai.ToolCallPartDelta() as more) if (
                    index in outputs
                ):
                    outputs[index] = more.apply(outputs[index])
                case ai.PartEndEvent(index=index) if index in outputs:
                    pass
                case ai.PartStartEvent(index=index, part=ai.TextPart() | ai.ThinkingPart() as part):
                    words = held[index] = Words(part)
                    if words.is_text and (before := held.get(index - 1)) and before.is_text:
                        words.text, before.text = before.text, ""  # Providers cut at citations.
                    content = await self.screened(words.add(part.content))
                    yield replace(event, part=replace(part, content=content))
                case ai.PartDeltaEvent(
                    index=index, delta=ai.TextPartDelta() | ai.ThinkingPartDelta() as delta
                ):
                    if index in held:
                        content = await self.screened(held[index].add(delta.content_delta or ""))
                        yield replace(event, delta=replace(delta, content_delta=content))
                case ai.PartEndEvent(index=index) if index in held:
                    if not (held[index].is_text and event.next_part_kind == "text"):
                        yield await self._rest(index, held[index])
                    yield event
                case ai.ModelResponseRejectedEvent():
                    held, outputs = {}, {}
                    yield event
                case _:
                    yield event
        for index, words in held.items():
            if words.text:
                yield await self._rest(index, words)
        for index, call in outputs.items():
            yield ai.PartStartEvent(index=index, part=await self._output(call))

    async def after_model_request(
        self, ctx: RunContext[Any], *, response: ai.ModelResponse, **_: Any
    ) -> ai.ModelResponse:
        parts: list[ai.ModelResponsePart] = []
        for is_text, group in groupby(response.parts, lambda part: isinstance(part, ai.TextPart)):
            row = list(group)
            parts += await self._texts(row) if is_text else [await self._part(p) for p in row]
        response.parts = parts  # In place: a later hook that asks for a retry has this one stored.
        return response

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        """An output function may have had another model write the answer."""
        if not isinstance(result.output, str):
            return result
        return replace(result, output=await self.screened(result.output))

    async def _rest(self, index: int, words: "Words") -> ai.PartDeltaEvent:
        content, words.text = await self.screened(words.text), ""
        kind = ai.TextPartDelta if words.is_text else ai.ThinkingPartDelta
        return ai.PartDeltaEvent(index=index, delta=kind(content_delta=content))

    async def _texts(self, parts: Sequence[Any]) -> Sequence[ai.ModelResponsePart]:
        _, whole = withholding.whole_text(dict(enumerate(parts)), len(parts) - 1)
        if (content := await self.screened(whole.content)) == whole.content:
            return parts
        return [replace(parts[0], content=content, citations=whole.citations or None)]

    async def _part(self, part: ai.ModelResponsePart) -> ai.ModelResponsePart:
        match part:
            case ai.ThinkingPart() if (
                content := await self.screened(part.content)
            ) != part.content:
                return ai.ThinkingPart(content)  # Its signature no longer holds.
            case ai.ToolCallPart(tool_kind="output"):
                return await self._output(part)
        return part

    async def _output(self, call: ai.ToolCallPart) -> ai.ToolCallPart:
        written = transcript.arguments_text(call)
        try:
            arguments = from_json(written)
        except ValueError:
            return replace(call, args=await self.screened(written))
        texts: list[str] = []
        with_texts(arguments, texts.append, keys=False)
        passed = {text: await self.screened(text) for text in texts}
        changed = with_texts(arguments, passed.get, keys=False)
        return call if changed == arguments else replace(call, args=to_json(changed).decode())


class Words:
    """A part's words since its last whole paragraph."""

    def __init__(self, part: ai.TextPart | ai.ThinkingPart) -> None:
        self.is_text, self.text = isinstance(part, ai.TextPart), ""

    def add(self, more: str) -> str:
        """Return the paragraphs that this ends."""
        self.text += more
        if "\n" not in more:
            return ""
        *ended, self.text = BREAK.split(self.text)
        return "".join(ended)
