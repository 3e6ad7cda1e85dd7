"""Running the site's agent for one claim, and knowing at every moment what it has said."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

from django.utils.functional import Promise
from pydantic_ai import (
    AgentRunResult,
    Conversation,
    DeferredToolRequests,
    ExternalToolset,
    RunContext,
    ToolDefinition,
    capture_run_conversation,
)
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.exceptions import UserError
from pydantic_ai.usage import RunUsage
from pydantic_core import to_json, to_jsonable_python

from conversation_kit import history
from conversation_kit.assistants import Assistant, call_hook, get_assistant, is_default
from conversation_kit.billing.recording import TOKENS, total_of
from conversation_kit.broadcast.checkpoints import Progress
from conversation_kit.broadcast.events import MAX_EVENT_SIZE
from conversation_kit.broadcast.log import RunLog
from conversation_kit.concurrency.workers import AgentExecutor, in_site_thread
from conversation_kit.files.sending import SendAttachments
from conversation_kit.history import transcript
from conversation_kit.middleware.screening import screen_older_uploads
from conversation_kit.text import json_values
from conversation_kit.tools.forms import current_user
from conversation_kit.ui.capability import ShowWork

from . import api_keys, failures, final_messages, model_history
from .atomic_calls import AtomicCalls, Note
from .claims import Claim, decided_results
from .gate import Gate
from .hooks import RunHooks, plain
from .metering import Meter
from .model_requests import ModelRequests
from .pacing import Pacing
from .processing import Processing
from .recorder import Recorder
from .run_size import RunSize
from .screening import Paragraphs, Screening


class AgentCall:
    """One call of ``agent.run``."""

    def __init__(
        self,
        claim: Claim,
        log: RunLog,
        write_ahead: Callable[[], Awaitable[bool]],
        note: Note,
        check_budgets: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.claim, self._write_ahead, self._check_budgets = claim, write_ahead, check_budgets
        self.meter = Meter(self._before_request)
        # Sub-agents check side by side, and an older figure must not overwrite a newer one.
        self._one_check = asyncio.Lock()
        self.recorder = Recorder(log, claim.opening)
        self.gate = Gate(self.recorder)
        self._size = RunSize()
        self.hooks = RunHooks(
            claim.earlier.begun or {},
            self._save,
            AtomicCalls(note, self.progress),
            self.gate,
            self.meter,
            Pacing(self._take_words, self._size.count),
        )
        #: Grows whenever ``progress()`` changes.
        self.revision = 0
        self.output: Any = None
        #: The output as JSON holds it, unless it is text or too large for an event.
        self.structured_output: Any = None
        #: The calls that the run paused on.
        self.deferred: DeferredToolRequests | None = None
        #: Why the answer is not whole, although the agent accepted it.
        self.fault = ""
        self._marks: dict[str, Any] = {}
        self._conversation: Callable[[], Conversation | None] = lambda: None
        self._earlier_steps: list[ai.ModelMessage] = []
        self._compactions: list[ai.CompactionRecord] = []
        self._processing = Processing()
        self._has_events = self._ended = False

    async def run(self) -> None:
        assistant = get_assistant(self.claim.request.agent)
        current_user.set(self.claim.request.user)
        chosen = await call_hook(assistant.get_language_model, self.claim.request)
        self.gate.set_up(
            assistant.agent, streams_before_validation=assistant.stream_before_validation
        )
        if not is_default(assistant.screen_input):
            await in_site_thread(screen_older_uploads, self.claim.request)
        agent = assistant.agent
        given = model_history.history_for(self.claim, assistant, chosen or agent.model)
        requests = ModelRequests(self.claim, assistant, given)
        capabilities = self._capabilities(assistant, given.messages, requests)
        options = await self._options(assistant, given.messages)
        options |= {"model": chosen, "capabilities": capabilities}
        with capture_run_conversation() as captured, agent.using_thread_executor(AgentExecutor()):
            self._conversation = lambda: captured.conversation
            try:
                await self._take(await self._run_pausable(agent, options))
            finally:
                self._marks |= requests.marks(self._new_messages())
                self._ended = True
                self.meter.sub_agents.close()

    def progress(self) -> Progress:
        """Return what the agent has added so far, with the step that it is in the middle of."""
        if self._ended:
            messages = self.gate.as_ended(self._new_messages())
            if self.deferred:
                messages = final_messages.with_enqueued(messages, self.hooks.enqueued)
            messages = final_messages.with_marks(messages, **self._marks)
        else:
            messages = [*self._earlier_steps, *self.gate.under_way()]
            if results := self.recorder.results:
                messages.append(ai.ModelRequest(list(results)))
        return replace(self.hooks.effects.progress(messages), used=self.meter.used())

    @property
    def awaits_lasting_call(self) -> bool:
        return self.hooks.effects.awaits_lasting(self.recorder.results)

    def text(self) -> str:
        """Return all that the agent has written and not withdrawn."""
        said = transcript.entries(self.progress().messages)
        return "\n\n".join(entry.text for entry in said if entry.kind == "assistant" and entry.text)

    @property
    def truncated(self) -> bool:
        return self._marks.get("ending") == "truncated"

    def measured_usage(self) -> RunUsage:
        """Return the agent's own sum, with the tokens and the cost that are in the ledger."""
        usage, total = copy(self.meter.counted), total_of(self.meter.used())
        for name in [*TOKENS, "cost"]:
            setattr(usage, name, getattr(total, name))
        usage.requests = max(usage.requests, self.meter.requests)
        return usage

    async def _before_request(self) -> None:
        # The first follows the prompt's own check.
        if self._check_budgets and self.claim.request.caps and self.meter.used():
            async with self._one_check:
                await self._check_budgets()
        self.revision += 1

    async def _run_pausable(
        self, agent: AbstractAgent[Any, Any], options: dict[str, Any]
    ) -> AgentRunResult[Any]:
        """Let any agent end on calls that wait, as one with ``DeferredToolRequests`` does."""
        try:
            return await agent.run(output_type=[agent.output_type, DeferredToolRequests], **options)
        except UserError:
            if self._conversation() is not None:
                raise
        # Refused before it began: an agent with output validators takes no other output type.
        # Any other reason to refuse is raised again.
        self.hooks.has_validators = self.gate.validates = True
        return await agent.run(**options)

    async def _take(self, result: AgentRunResult[Any]) -> None:
        if isinstance(result.output, DeferredToolRequests):
            await self.gate.pause(self._new_messages())
            self.deferred = result.output
            return
        self.output = result.output
        messages = self._new_messages()
        if isinstance(self.output, str | Promise):
            await self.gate.finish(messages, json_values.storable(self.output), text=True)
        else:
            output = to_jsonable_python(await plain(self.output), bytes_mode="base64")
            is_file = isinstance(self.output, ai.BinaryContent)
            await self.gate.finish(messages, self.output if is_file else output, text=False)
            if not self.gate.altered and len(to_json(output)) <= MAX_EVENT_SIZE:
                self.structured_output = output
        responses = [m for m in messages if isinstance(m, ai.ModelResponse)]
        for response in responses[-1:]:
            self.fault = failures.fault_in(response, self.output)
            if response.finish_reason == "length" and not self.fault:
                self._marks["ending"] = "truncated"

    def _new_messages(self) -> list[ai.ModelMessage]:
        # Not ``new_messages()``, which a history processor may have trimmed.
        if (conversation := self._conversation()) is None:
            return []
        key = str(self.claim.run.key)
        if (start := conversation.new_message_index) is not None:
            added = conversation.messages[start:]
        else:
            added = [message for message in conversation.messages if message.run_id == key]
        # Marked first, so that a compaction's summary stays although a processor has copied it.
        marked = model_history.with_summaries_marked(added, self._compactions)
        return [api_keys.without_error_texts(m) for m in marked if not self._processing.wrote(m)]

    async def _save(self) -> bool:
        self.revision += 1
        return await self._write_ahead()

    async def _listen(self, ctx: RunContext[Any], events: AsyncIterable[Any]) -> None:
        messages = self._new_messages() if self._has_events else []
        self.hooks.effects.follow(messages)
        await self.gate.begin_step(ctx, messages)
        self._earlier_steps, self._has_events = self.gate.marked(messages), True
        self.revision += 1
        async for event in events:
            match event:
                case ai.FunctionToolResultEvent(part=part) | ai.OutputToolResultEvent(part=part):
                    self.recorder.results.append(part)
                    await self._save_result(part)
                case ai.CompactionEndEvent():
                    self._compactions.append(event.record)
            self.gate.take(event)
            self.revision += 1
        self.recorder.end_step()

    async def _save_result(self, result: ai.ToolReturnPart) -> None:
        """Or a crash now would leave the call's outcome unknown."""
        effect = self.hooks.effects.of(result)
        matters = effect == "lasting" or (effect and self.claim.request.retry)
        if matters and not await self._save() and not self.awaits_lasting_call:
            raise asyncio.CancelledError

    def _take_words(self, part: ai.ModelResponsePart, event: ai.PartDeltaEvent) -> bool:
        self.revision += 1
        return self.gate.take_words(part, event)

    def _take_progress(self, texts: dict[str, str]) -> None:
        self.recorder.record_progress(texts)
        self.revision += 1

    def _capabilities(
        self, assistant: Assistant, given: list[ai.ModelMessage], requests: ModelRequests
    ) -> list[AbstractCapability[Any]]:
        capabilities = [self._size, *self._outermost(assistant, given), requests, self.hooks]
        if not is_default(assistant.screen_output):
            capabilities.append(Screening(Paragraphs(assistant, self.claim.request)))
        if model_history.has_hooks(assistant.agent):
            capabilities.append(self._processing)
        if given and not history.system_prompt(given):
            # An agent adds its system prompt only to an empty history.
            capabilities.append(ReinjectSystemPrompt())
        return capabilities

    async def _options(self, assistant: Assistant, given: list[ai.ModelMessage]) -> dict[str, Any]:
        claim, request = self.claim, self.claim.request
        client_tools = [
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters or {"type": "object"},
            )
            for tool in request.tools
        ]
        return {
            "user_prompt": deepcopy(claim.prompt.content) if claim.prompt else None,
            "conversation": Conversation(
                messages=given, new_message_index=len(given), conversation_id=request.thread_id
            ),
            "deferred_tool_results": decided_results(claim.calls) if claim.calls else None,
            "run_id": str(claim.run.key),
            "user_id": None if request.user.pk is None else str(request.user.pk),
            "deps": await call_hook(assistant.get_deps, request),
            "usage_limits": await call_hook(assistant.get_usage_limits, request),
            "toolsets": [ExternalToolset(client_tools)] if client_tools else None,
            "event_stream_handler": self._listen,
            "infer_name": False,
        }

    def _outermost(
        self, assistant: Assistant, given: list[ai.ModelMessage]
    ) -> list[AbstractCapability[Any]]:
        """Files go in before the site's hooks, and what tools show is kept after them."""
        thread_id = self.claim.request.thread_id
        files = SendAttachments(thread_id, assistant, given)
        return [files, ShowWork(thread_id, self._take_progress)]
