"""The bound on what one run adds to its thread, so that no one answer can fill it."""

from dataclasses import replace
from typing import Any

from pydantic_ai import BinaryContent, RunContext, ToolReturn, UsageLimitExceeded
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.messages import ModelResponseStreamEvent, PartDeltaEvent, PartStartEvent
from pydantic_core import PydanticSerializationError, to_json

from conversation_kit.conf import conf
from conversation_kit.text import json_values

#: The model may write this share of the bound. Its words are sent, rendered and saved as they grow.
WRITING_SHARE = 8
#: How much of a result that does not fit is kept.
KEPT_CHARS = 20_000
NOTE = "[The call worked, but its result of {size:,} bytes is too large. The rest is left out.]"


class RunSize(AbstractCapability[Any]):
    """Outermost, so that the site's own hooks can first make a large result small."""

    def __init__(self) -> None:
        self._for_words = conf.MAX_RUN_BYTES // WRITING_SHARE
        self._for_results = conf.MAX_RUN_BYTES - self._for_words

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def count(self, event: ModelResponseStreamEvent) -> None:
        """End the run once the model has written too much. Its files are not counted."""
        if isinstance(event, PartDeltaEvent):
            words = getattr(event.delta, "content_delta", None) or getattr(
                event.delta, "args_delta", ""
            )
        elif isinstance(event, PartStartEvent):
            words = getattr(event.part, "content", None) or getattr(event.part, "args", "")
        else:
            return
        if isinstance(words, str):
            self._for_words -= len(words.encode(errors="replace"))
        if self._for_words < 0:
            raise UsageLimitExceeded(
                "The model wrote more than CONVERSATION_KIT_MAX_RUN_BYTES allows"
            )

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, args: Any, handler: WrapToolExecuteHandler, **_: Any
    ) -> Any:
        result = await handler(args)
        if (size := _size_of(result)) > self._for_results:
            result = self._cut(result, size)
            size = _size_of(result)
        self._for_results = max(self._for_results - size, 0)
        return result

    def _cut(self, result: Any, size: int) -> ToolReturn:
        whole = result if isinstance(result, ToolReturn) else ToolReturn(result)
        value, length = whole.return_value, min(KEPT_CHARS, self._for_results // 8)
        if not isinstance(value, str):
            value = "" if _holds_files(value) else _json(value)[:length].decode(errors="ignore")
        text = f"{value[:length]}\n{NOTE.format(size=size)}".lstrip()
        fits = _size_of(whole.metadata) <= self._for_results // 2
        return replace(
            whole, return_value=text, content=None, metadata=whole.metadata if fits else None
        )


def _holds_files(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, BinaryContent) for item in items)


def _size_of(value: Any) -> int:
    return len(_json(value))


def _json(value: Any) -> bytes:
    try:
        return to_json(value, bytes_mode="base64")
    except PydanticSerializationError:
        return to_json(json_values.storable(value), bytes_mode="base64")
