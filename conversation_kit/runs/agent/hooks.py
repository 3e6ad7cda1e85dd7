"""The kit's hooks into the agent's run and its tool calls."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from opentelemetry import trace
from pydantic_ai import DeferredToolRequests, RunContext, ToolDefinition, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelRequest, ModelRequestPart, ToolCallPart
from pydantic_ai.output import OutputContext
from pydantic_ai.result import FinalResult
from pydantic_graph import End

from conversation_kit.billing.delegation import Delegation
from conversation_kit.concurrency.workers import in_a_tool, in_site_thread
from conversation_kit.runs.checkpoints import OUTPUT, Effect
from conversation_kit.text import json_values


class RunHooks(AbstractCapability[Any]):
    """Writes each call ahead, makes its result storable, and notes what a pause needs."""

    def __init__(
        self, begun: Mapping[str, Effect], write_ahead: Callable[[], Awaitable[None]]
    ) -> None:
        self.begun, self.write_ahead = dict(begun), write_ahead
        #: The tools that were called, by name.
        self.tools: dict[str, ToolDefinition] = {}
        #: What tools had enqueued for the model when the run paused.
        self.enqueued: list[ModelRequestPart] = []
        self.delegation = Delegation()
        self._unhandled: DeferredToolRequests | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def before_run(self, ctx: RunContext[Any]) -> None:
        if ctx.user_id:  # Pydantic AI puts the conversation's id on its spans, but not this.
            trace.get_current_span().set_attribute("user.id", ctx.user_id)

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        self.tools[call.tool_name] = tool_def
        return args

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        await self._begin(call.tool_call_id, _effect_of(tool_def, ctx.tool_call_approved))
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, args: Any, handler: Callable[[Any], Awaitable[Any]], **_: Any
    ) -> Any:
        token = in_a_tool.set(True)
        try:
            with self.delegation.watching(ctx.run_id):
                return await handler(args)
        finally:
            in_a_tool.reset(token)

    async def after_tool_execute(self, ctx: RunContext[Any], *, result: Any, **_: Any) -> Any:
        if isinstance(result, ToolReturn):
            return replace(result, return_value=await plain(result.return_value))
        return await plain(result)

    async def before_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any
    ) -> Any:
        if output_context.has_function and not ctx.partial_output:
            await self._begin(OUTPUT, "once")
        return output

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> None:
        self._unhandled = requests
        queued = (message for pending in ctx.pending_messages or () for message in pending.messages)
        self.enqueued = [part for m in queued if isinstance(m, ModelRequest) for part in m.parts]

    async def on_node_run_error(self, ctx: RunContext[Any], *, node: Any, error: Exception) -> Any:
        # An agent with output validators cannot be given the output type that lets it pause.
        if (
            self._unhandled
            and isinstance(error, UserError)
            and "DeferredToolRequests" in str(error)
        ):
            return End(FinalResult(self._unhandled))
        raise error

    async def _begin(self, tool_call_id: str, effect: Effect) -> None:
        # After a crash, the record must show every call that may have happened.
        is_first, self.begun[tool_call_id] = tool_call_id not in self.begun, effect
        try:
            await self.write_ahead()
        except BaseException:
            if is_first:
                del self.begun[tool_call_id]
            raise


async def plain(value: Any) -> Any:
    """Return a value that JSON can hold."""
    if json_values.is_json(value):
        return value
    # In a thread, because a queryset, or a repr, may need the ORM.
    return await in_site_thread(json_values.storable, value)


def _effect_of(tool: ToolDefinition, approved: bool) -> Effect:
    hints = tool.annotations
    if approved or (hints and hints.destructive and not hints.read_only):
        return "lasting"
    # An MCP server's hints about itself are also in the tool's metadata, and do not count.
    is_the_sites_word = not (tool.metadata or {}).get("annotations")
    if hints and (hints.idempotent or hints.read_only) and is_the_sites_word:
        return "repeatable"
    return "once"
