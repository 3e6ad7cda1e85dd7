"""Running the host's agent for one claim, and knowing at every moment what it has said."""

from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from django.utils.functional import Promise
from opentelemetry import trace
from pydantic_ai import (
    Conversation,
    DeferredToolRequests,
    ExternalToolset,
    RunContext,
    ToolDefinition,
    ToolReturn,
    capture_run_conversation,
)
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.exceptions import RunCancelled
from pydantic_ai.messages import (
    AgentStreamEvent,
    CompactionEndEvent,
    CompactionRecord,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    ModelResponseRejectedEvent,
    PartDeltaEvent,
    PartStartEvent,
    ToolReturnPart,
)
from pydantic_ai.usage import RunUsage

from conversation_kit import history
from conversation_kit.assistants import Assistant, call_hook, get_assistant
from conversation_kit.concurrency.workers import in_site_thread, site_threads
from conversation_kit.files.sending import SendAttachments
from conversation_kit.text import json_values

from . import approvals, last_word, recall
from .claim import Claim
from .log import RunLog
from .narrator import Narrator
from .pacing import Pacing


class Supervision(AbstractCapability[Any]):
    """The kit's hooks into the agent's run and its tool calls."""

    def __init__(self, save_checkpoint: Callable[[], Awaitable[None]]) -> None:
        self.save_checkpoint = save_checkpoint
        self.deferred: DeferredToolRequests | None = None
        self.queued: list[ModelRequestPart] = []
        self.ran_tools = False

    async def before_run(self, ctx: RunContext[Any]) -> None:
        if ctx.user_id:  # Pydantic AI puts the conversation's id on its spans, but not this.
            trace.get_current_span().set_attribute("user.id", ctx.user_id)

    async def before_tool_execute(self, ctx: RunContext[Any], *, args: Any, **_: Any) -> Any:
        # Write ahead: after a crash the record must show every call that may have happened.
        await self.save_checkpoint()
        self.ran_tools = True
        return args

    async def after_tool_execute(self, ctx: RunContext[Any], *, result: Any, **_: Any) -> Any:
        if isinstance(result, ToolReturn):
            return replace(result, return_value=await _plain(result.return_value))
        return await _plain(result)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> None:
        # The usual way to pause is an extra output type, which output validators forbid.
        self.deferred = requests
        queued = (message for pending in ctx.pending_messages or () for message in pending.messages)
        self.queued = [part for m in queued if isinstance(m, ModelRequest) for part in m.parts]
        ctx.cancel()


class Turn:
    def __init__(
        self, claim: Claim, log: RunLog, save_checkpoint: Callable[[], Awaitable[None]]
    ) -> None:
        self.claim = claim
        self.narrator = Narrator(log)
        self.supervision = Supervision(save_checkpoint)
        self.output: Any = None
        #: The output as JSON can hold it, unless it is text.
        self.structured_output: Any = None
        self._text_output: str | None = None
        #: Grows whenever ``messages()`` changes.
        self.revision = 0
        self._conversation: Callable[[], Conversation | None] = lambda: None
        self._earlier_steps: list[ModelMessage] = []
        self._compactions: list[CompactionRecord] = []
        self._latest_start: PartStartEvent | None = None
        self._rejected: ModelResponse | None = None
        self._ended = False
        for message in claim.opening:
            for part in message.parts:
                if isinstance(part, ToolReturnPart):
                    self.narrator.tell_result(part)

    async def run(self) -> None:
        request = self.claim.request
        assistant = get_assistant(request.agent)
        options = await self._options(assistant)
        agent = assistant.agent
        with capture_run_conversation() as captured, agent.using_thread_executor(site_threads()):
            self._conversation = lambda: captured.conversation
            try:
                result = await agent.run(**options)
                self.output = result.output
                if isinstance(self.output, str | Promise):
                    self._text_output = json_values.storable(self.output)
                else:
                    self.structured_output = await _plain(self.output)
            except RunCancelled:
                if self.supervision.deferred is None:
                    raise
            finally:
                self._ended = True

    def messages(self) -> list[ModelMessage]:
        """Return what the agent has added so far, with the step that it is in the middle of."""
        if self._ended:
            messages = last_word.with_rejection(self._new_messages(), self._rejected)
            messages = last_word.with_queued(messages, self.supervision.queued)
            return last_word.with_answer(messages, self._text_output)
        messages = list(self._earlier_steps)
        if parts := self.narrator.parts:
            messages.append(ModelResponse([parts[i] for i in sorted(parts)], state="interrupted"))
        if results := self.narrator.results:
            messages.append(ModelRequest(list(results)))
        return messages

    def _new_messages(self) -> list[ModelMessage]:
        # Not ``new_messages()``, which a history processor may have trimmed.
        if (conversation := self._conversation()) is None:
            return []
        key = str(self.claim.run.key)
        if (start := conversation.new_message_index) is not None:
            added = conversation.messages[start:]
        else:
            added = [message for message in conversation.messages if message.run_id == key]
        return [recall.with_summary_marked(message, self._compactions, key) for message in added]

    async def _listen(self, ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        if self.revision:
            self._earlier_steps = self._new_messages()
        self.narrator.begin_step()
        self.revision += 1
        async for event in events:
            if isinstance(event, CompactionEndEvent):
                self._compactions.append(event.record)
            elif isinstance(event, PartStartEvent):
                self._latest_start, self._rejected = event, None
            elif isinstance(event, ModelResponseRejectedEvent):
                self._rejected = event.response
            self.narrator.tell(event)
            self.revision += 1
        self.narrator.end_step()

    def _take_words(self, part: ModelResponsePart, event: PartDeltaEvent) -> bool:
        # By identity: the pipeline may renumber parts, or hold one back.
        if self._latest_start is None or self._latest_start.part is not part:
            return False
        self.narrator.tell(PartDeltaEvent(index=self._latest_start.index, delta=event.delta))
        self.revision += 1
        return True

    async def _options(self, assistant: Assistant) -> dict[str, Any]:
        claim, request = self.claim, self.claim.request
        given = self._given(assistant)
        capabilities: list[AbstractCapability[Any]] = [
            SendAttachments(request.thread_id, assistant, given.messages),
            self.supervision,
            Pacing(self._take_words),
        ]
        if given.messages and not history.system_prompt(given.messages):
            # An agent adds its system prompt only to an empty history.
            capabilities.append(ReinjectSystemPrompt())
        client_tools = [
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters or {"type": "object"},
            )
            for tool in request.tools
        ]
        return {
            "user_prompt": claim.prompt.content if claim.prompt else None,
            "conversation": given,
            "deferred_tool_results": approvals.results(claim.calls) if claim.calls else None,
            "run_id": str(claim.run.key),
            "user_id": None if request.user.pk is None else str(request.user.pk),
            "deps": await call_hook(assistant.get_deps, request),
            "usage_limits": await call_hook(assistant.get_usage_limits, request),
            "toolsets": [ExternalToolset(client_tools)] if client_tools else None,
            "capabilities": capabilities,
            "event_stream_handler": self._listen,
            "infer_name": False,
        }

    def _given(self, assistant: Assistant) -> Conversation:
        # Pydantic AI refuses a history that holds the id of the run it is given to.
        opening = [replace(message, run_id=None) for message in self.claim.opening[:-1]]
        messages: Sequence[ModelMessage] = [*self.claim.past, *opening]
        if assistant.history_window is not None:
            paused_turn = 0 if self.claim.prompt else 1
            messages = recall.last_turns(messages, assistant.history_window + paused_turn)
        messages = [recall.shortened_if_rejected(m) for m in recall.since_summary(messages)]
        return Conversation(
            messages=recall.copied_for_processors(messages, assistant.agent),
            new_message_index=len(messages),
            conversation_id=self.claim.request.thread_id,
        )

    def measured_usage(self) -> RunUsage:
        conversation = self._conversation()
        return conversation.usage if conversation else RunUsage()


async def _plain(value: Any) -> Any:
    # In a thread, because a queryset, or a repr, may need the ORM.
    return (
        value if json_values.is_json(value) else await in_site_thread(json_values.storable, value)
    )
