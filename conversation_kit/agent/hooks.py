"""The kit's hooks into the agent's run, inside all of the site's.

They are one capability, since Pydantic AI passes every hook and every event through each.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from opentelemetry import trace
from pydantic_ai import DeferredToolRequests, RunContext, ToolDefinition, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelRequest, ModelRequestPart, ModelResponse, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.output import OutputContext
from pydantic_ai.result import FinalResult
from pydantic_graph import End

from conversation_kit.broadcast.checkpoints import OUTPUT, Effect
from conversation_kit.concurrency.workers import in_a_tool, in_site_thread
from conversation_kit.text import json_values
from conversation_kit.tools.errors import as_failed_call
from conversation_kit.tools.transactions import recording

from .atomic_calls import AtomicCalls
from .effects import Effects, effect_of
from .gate import Gate
from .metering import Meter, MeteredModel
from .pacing import Pacing


class RunHooks(AbstractCapability[Any]):
    """Meters and paces the model. Writes each call ahead, and makes its result storable."""

    def __init__(
        self,
        begun: Mapping[str, Effect],
        write_ahead: Callable[[], Awaitable[bool]],
        atomic_calls: AtomicCalls,
        gate: Gate,
        meter: Meter,
        pacing: Pacing,
    ) -> None:
        self.atomic_calls, self.gate, self.meter, self.pacing = atomic_calls, gate, meter, pacing
        self.effects, self.write_ahead = Effects(begun), write_ahead
        #: The tools that were called, by name.
        self.tools: dict[str, ToolDefinition] = {}
        #: What tools had enqueued for the model when the run paused.
        self.enqueued: list[ModelRequestPart] = []
        #: Whether the agent has output validators, and so cannot pause by itself.
        self.has_validators = False
        self._unhandled: DeferredToolRequests | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def before_run(self, ctx: RunContext[Any]) -> None:
        if ctx.user_id:  # Pydantic AI puts the conversation's id on its spans, but not this.
            trace.get_current_span().set_attribute("user.id", ctx.user_id)
        self.meter.counted = ctx.usage
        self.pacing.take_limits(ctx)

    def get_wrapper_model(self, model: Model) -> Model:
        return self.pacing.paced(MeteredModel(model, self.meter))

    async def after_model_request(
        self, ctx: RunContext[Any], *, response: ModelResponse, **_: Any
    ) -> ModelResponse:
        self.gate.note_written(response)
        return response

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        self.tools[call.tool_name] = tool_def
        return args

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        effect = "atomic" if recording.get() else effect_of(tool_def, ctx.tool_call_approved)
        await self._begin(call.tool_call_id, effect)
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        args: Any,
        handler: Callable[[Any], Awaitable[Any]],
        **_: Any,
    ) -> Any:
        token = in_a_tool.set(True)
        try:
            with as_failed_call():
                return await self.atomic_calls.execute(
                    ctx, call, lambda: self.meter.sub_agents.watch(ctx, handler(args))
                )
        except UserError:
            self._unhandled = None  # The tool's own error, which must not pass for a pause.
            raise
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
        # Such an agent raises when calls are left that no handler has decided.
        if self.has_validators and self._unhandled and isinstance(error, UserError):
            return End(FinalResult(self._unhandled))
        raise error

    async def _begin(self, tool_call_id: str, effect: Effect) -> None:
        # After a crash, the record must show every call that may have happened.
        begun = self.effects.begun
        is_first, begun[tool_call_id] = tool_call_id not in begun, effect
        try:
            if not await self.write_ahead():
                raise asyncio.CancelledError
        except BaseException:
            if is_first:
                del begun[tool_call_id]
            raise


async def plain(value: Any) -> Any:
    """Return a value that JSON can hold."""
    if json_values.is_json(value):
        return value
    # In a thread, because a queryset, or a repr, may need the ORM.
    return await in_site_thread(json_values.storable, value)
