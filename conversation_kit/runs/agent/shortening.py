"""Getting a thread past a prompt or a result that its model turns down.

Everything is sent whole until the provider refuses it. A shorter request is then tried, and only
if that works is it remembered, in marks on the run's last message. A prompt that overflowed the
model, and was most of its request, needs no such proof.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic_ai import RetryModelRequest, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from conversation_kit import history
from conversation_kit.history import steps, transcript
from conversation_kit.runs import failures

#: The marks: the times of the prompts to shorten, and the most characters of an earlier result.
PROMPTS, RESULT_CHARS = "shortened_prompts", "result_chars"

PROMPT_CHARS = 1000
MIN_RESULT_CHARS = 1000
PROMPT_NOTE = "[The rest of this message could not be accepted.]"
RESULT_NOTE = "[This result was too long, and is shortened from {length} characters.]"


class Shortening(AbstractCapability[Any]):
    """Shortens the prompts that were rejected before, and then the longest results."""

    def __init__(self, given: Sequence[ModelMessage]) -> None:
        # Parts are known by their times, since messages are merged and lose their marks.
        self._suspects: dict[datetime, str] = {}
        self._shortened: set[datetime] = set()
        self._limits: dict[datetime, int] = {}
        self._learnt: dict[str, Any] = {}
        #: The marks that have been shown to work.
        self.marks: dict[str, Any] = {}
        self._read_marks(given)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._shortened or self._limits:
            request_context.messages = [
                replace(m, parts=[*map(self._short, m.parts)]) if isinstance(m, ModelRequest) else m
                for m in request_context.messages
            ]
        return request_context

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        cause = failures.cause_of(error)
        if cause in failures.REJECTIONS and self._suspects.keys() - self._shortened:
            self._shortened |= self._suspects.keys()
            self._learnt[PROMPTS] = sorted(time.isoformat() for time in self._suspects)
            raise RetryModelRequest from error
        if cause == "context_overflow" and self._lower_limit(request_context.messages):
            raise RetryModelRequest from error
        raise error

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        self.marks = dict(self._learnt)
        return response

    def _read_marks(self, given: Sequence[ModelMessage]) -> None:
        limit, times = None, set()
        for index, message in reversed([*enumerate(given)]):
            if marks := history.marks(message):
                times.update(marks.get(PROMPTS, ()))
                limit = min(filter(None, [limit, marks.get(RESULT_CHARS)]), default=None)
                if marks.get("rejected") and (prompt := history.prompt_of(message)):
                    text, files = transcript.words_and_files(message)
                    if files or len(text) > PROMPT_CHARS:
                        self._suspects[prompt.timestamp] = text[:PROMPT_CHARS]
                    overflowed = marks.get("cause") == "context_overflow"
                    if overflowed and len(text) > _characters(given[:index]):
                        times.add(prompt.timestamp.isoformat())
            if limit:
                self._limits |= {part.timestamp: limit for part in steps.results_in([message])}
        self._shortened = {time for time in self._suspects if time.isoformat() in times}

    def _lower_limit(self, messages: Sequence[ModelMessage]) -> bool:
        """Cut the longest results to a quarter, unless the request is mostly other words."""
        results = [self._short_result(part) for part in steps.results_in(messages)]
        lengths = [len(_text(part)) for part in results]
        words = _characters(messages, without="result")
        limit = max(lengths, default=0) // 4
        if limit < MIN_RESULT_CHARS or sum(lengths) < words // 4:
            return False
        self._learnt[RESULT_CHARS] = limit
        self._limits |= {part.timestamp: limit for part in results}
        return True

    def _short(self, part: ModelRequestPart) -> ModelRequestPart:
        if isinstance(part, UserPromptPart) and part.timestamp in self._shortened:
            return replace(part, content=f"{self._suspects[part.timestamp]}\n{PROMPT_NOTE}")
        return self._short_result(part) if isinstance(part, ToolReturnPart) else part

    def _short_result(self, part: ToolReturnPart) -> ToolReturnPart:
        limit = self._limits.get(part.timestamp)
        if not limit or len(text := _text(part)) <= limit + len(RESULT_NOTE) + 10:
            return part
        return replace(part, content=f"{text[:limit]}\n{RESULT_NOTE.format(length=len(text))}")


def _characters(messages: Sequence[ModelMessage], without: str = "") -> int:
    entries = (transcript.entry_for(part) for message in messages for part in message.parts)
    return sum(len(entry.text) for entry in entries if entry and entry.kind != without)


def _text(result: ToolReturnPart) -> str:
    return result.model_response_str(wrap_if_error=False)
