"""The hook around each tool call that takes its progress and keeps what it shows."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext, ToolDefinition, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.messages import ToolCallPart

from conversation_kit.values.ui import Text

from .metadata import as_stored
from .reports import Publish, Reports


class ShowWork(AbstractCapability[Any]):
    """Outermost, so that the site's own hooks can add a card to any tool's result."""

    def __init__(self, thread_id: str, publish: Publish) -> None:
        self.thread_id = thread_id
        self.reports = Reports(publish)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        is_private = "private" in {call.ui_visibility, tool_def.ui_visibility}
        with nullcontext() if is_private else self.reports.running(call.tool_call_id):
            result = await handler(args)
        if isinstance(result, ToolReturn):
            return replace(result, metadata=await as_stored(result.metadata, self.thread_id))
        return result


def progress(ctx: RunContext[Any], text: Text) -> None:
    """Say on a running tool's card what it is doing. It returns at once, in any thread."""
    for capability in ctx.capabilities.values():
        if isinstance(capability, ShowWork) and ctx.tool_call_id:
            capability.reports.add(ctx.tool_call_id, str(text))
