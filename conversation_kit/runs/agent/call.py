"""Running the site's agent for one claim, and knowing at every moment what it has said."""

from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from django.utils.functional import Promise
from pydantic_ai import (
    Agent,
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
from conversation_kit.assistants import Assistant, call_hook, get_assistant
from conversation_kit.concurrency.workers import AgentExecutor
from conversation_kit.history import transcript
from conversation_kit.runs import approvals, arguments, failures
from conversation_kit.runs.checkpoints import Progress
from conversation_kit.runs.claim import Claim
from conversation_kit.runs.events import MAX_EVENT_SIZE
from conversation_kit.runs.log import RunLog
from conversation_kit.text import json_values

from . import final_messages, giving_way, model_history
from .capabilities import AllInOne, AroundTheModel, AroundTheSite
from .hooks import RunHooks, plain
from .processing import Processing
from .recorder import Recorder
from .sendable import OpenStep


class AgentCall:
    """One call of ``agent.run``."""

    def __init__(
        self, claim: Claim, log: RunLog, write_ahead: Callable[[], Awaitable[None]]
    ) -> None:
        self.claim, self._write_ahead = claim, write_ahead
        self.recorder = Recorder(log, claim.opening)
        self.hooks = RunHooks(claim.earlier.begun or {}, self._save)
        #: Grows whenever ``progress()`` changes.
        self.revision = 0
        #: The model that answers, or its name.
        self.model: object = None
        self.output: Any = None
        #: The output as JSON holds it, unless it is text or too large for an event.
        self.structured_output: Any = None
        #: The calls that the run paused on.
        self.deferred: DeferredToolRequests | None = None
        #: Why the answer is not whole, although the agent accepted it.
        self.fault = ""
        self._text_output: str | None = None
        self._marks: dict[str, Any] = {}
        self._conversation: Callable[[], Conversation | None] = lambda: None
        self._earlier_steps: list[ai.ModelMessage] = []
        self._compactions: list[ai.CompactionRecord] = []
        self._processing = Processing()
        self._latest_start: ai.PartStartEvent | None = None
        self._rejected: ai.ModelResponse | None = None
        self._has_events = self._ended = False

    async def run(self) -> None:
        assistant = get_assistant(self.claim.request.agent)
        chosen = await call_hook(assistant.get_language_model, self.claim.request)
        self.model = chosen or assistant.agent.model
        agent, (given, step) = assistant.agent, self._given(assistant)
        around_model, capabilities = self._capabilities(assistant, given, step)
        options = await self._options(assistant, given)
        options |= {"model": chosen, "capabilities": capabilities}
        with capture_run_conversation() as captured, agent.using_thread_executor(AgentExecutor()):
            self._conversation = lambda: captured.conversation
            try:
                await self._take(await _run_pausable(agent, options))
            finally:
                self._marks |= around_model.marks
                self._ended = True

    def progress(self) -> Progress:
        """Return what the agent has added so far, with the step that it is in the middle of."""
        if self._ended:
            messages = final_messages.with_rejection(self._new_messages(), self._rejected)
            if self.deferred:
                messages = final_messages.with_enqueued(messages, self.hooks.enqueued)
            messages = final_messages.with_answer(messages, self._text_output)
            messages = final_messages.with_marks(messages, **self._marks)
        else:
            messages = list(self._earlier_steps)
            if parts := self.recorder.parts:
                in_order = [parts[index] for index in sorted(parts)]
                messages.append(ai.ModelResponse(in_order, state="interrupted"))
            if results := self.recorder.results:
                messages.append(ai.ModelRequest(list(results)))
        return Progress(messages, dict(self.hooks.begun))

    def text(self) -> str:
        """Return all that the agent has written and not withdrawn."""
        said = transcript.entries(self.progress().messages)
        return "\n\n".join(entry.text for entry in said if entry.kind == "assistant" and entry.text)

    @property
    def truncated(self) -> bool:
        return self._marks.get("ending") == "truncated"

    def measured_usage(self) -> RunUsage:
        return self.hooks.delegation.total(self._usage(), self._new_messages())

    def delegated_usage(self) -> dict[str, RunUsage]:
        return self.hooks.delegation.by_model(self._usage(), self._new_messages())

    def _usage(self) -> RunUsage:
        conversation = self._conversation()
        return conversation.usage if conversation else RunUsage()

    async def _take(self, result: AgentRunResult[Any]) -> None:
        if isinstance(result.output, DeferredToolRequests):
            self.deferred = result.output
            return
        self.output = result.output
        if isinstance(self.output, str | Promise):
            self._text_output = json_values.storable(self.output)
        else:
            output = to_jsonable_python(await plain(self.output), bytes_mode="base64")
            self.structured_output = output if len(to_json(output)) <= MAX_EVENT_SIZE else None
        responses = [m for m in self._new_messages() if isinstance(m, ai.ModelResponse)]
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
        marked = (model_history.with_summary_marked(m, self._compactions, key) for m in added)
        return [message for message in marked if not self._processing.wrote(message)]

    async def _save(self) -> None:
        self.revision += 1
        await self._write_ahead()

    async def _listen(self, ctx: RunContext[Any], events: AsyncIterable[Any]) -> None:
        if self._has_events:
            self._earlier_steps = self._new_messages()
        self._has_events = True
        self.recorder.begin_step()
        self.revision += 1
        async for event in events:
            match event:
                case ai.PartStartEvent():
                    self._latest_start, self._rejected = event, None
                case ai.FunctionToolResultEvent(part=part) | ai.OutputToolResultEvent(part=part):
                    self.recorder.results.append(part)
                    effect = self.hooks.begun.get(part.tool_call_id)
                    if effect == "lasting" or (effect and self.claim.request.retry):
                        await self._save()  # Or a crash now would leave its outcome unknown.
                case ai.CompactionEndEvent():
                    self._compactions.append(event.record)
                case ai.ModelResponseRejectedEvent():
                    self._rejected = event.response
            self.recorder.record(event)
            self.revision += 1
        self.recorder.end_step()

    def _take_words(self, part: ai.ModelResponsePart, event: ai.PartDeltaEvent) -> bool:
        # By identity: the pipeline may renumber parts, or hold one back.
        if self._latest_start is None or self._latest_start.part is not part:
            return False
        self.recorder.record(ai.PartDeltaEvent(index=self._latest_start.index, delta=event.delta))
        self.revision += 1
        return True

    def _take_progress(self, texts: dict[str, str]) -> None:
        self.recorder.record_progress(texts)
        self.revision += 1

    def _capabilities(
        self, assistant: Assistant, given: list[ai.ModelMessage], step: OpenStep | None
    ) -> tuple[AroundTheModel, list[AbstractCapability[Any]]]:
        around_site = self._around_the_site(assistant, given)
        around_model = AroundTheModel(given, step, self._take_words)
        capabilities = [around_site, around_model, self.hooks]
        if model_history.has_hooks(assistant.agent):
            capabilities.append(self._processing)
        # Another kind of agent may add hooks as it runs.
        elif type(assistant.agent) is Agent and isinstance(around_site, AroundTheSite):
            self.hooks = around_model = AllInOne(around_site, around_model, self.hooks)
            capabilities = [around_model]
        if given and not history.system_prompt(given):
            # An agent adds its system prompt only to an empty history.
            capabilities.append(ReinjectSystemPrompt())
        if len(given) > giving_way.MANY_MESSAGES:
            capabilities.append(giving_way.GivingWay(len(given)))
        return around_model, capabilities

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
            "user_prompt": claim.prompt.content if claim.prompt else None,
            "conversation": Conversation(
                messages=given, new_message_index=len(given), conversation_id=request.thread_id
            ),
            "deferred_tool_results": approvals.results(claim.calls) if claim.calls else None,
            "run_id": str(claim.run.key),
            "user_id": None if request.user.pk is None else str(request.user.pk),
            "deps": await call_hook(assistant.get_deps, request),
            "usage_limits": await call_hook(assistant.get_usage_limits, request),
            "toolsets": [ExternalToolset(client_tools)] if client_tools else None,
            "event_stream_handler": self._listen,
            "infer_name": False,
        }

    def _around_the_site(
        self, assistant: Assistant, given: list[ai.ModelMessage]
    ) -> AbstractCapability[Any]:
        return AroundTheSite(self.claim.request.thread_id, assistant, given, self._take_progress)

    def _given(self, assistant: Assistant) -> tuple[list[ai.ModelMessage], OpenStep | None]:
        """Return the agent's history, and the whole of a step that it has only a part of."""
        claim = self.claim
        # Pydantic AI refuses a history that holds the id of the run it is given to.
        opening = claim.opening[:-1] if claim.prompt else claim.opening
        messages = [*claim.past, *(replace(message, run_id=None) for message in opening)]
        if edited := arguments.with_edits(messages, claim.calls):
            messages[edited[0]] = edited[1]
        window, most_turns = assistant.history_window, None
        if window is not None:
            window += 0 if claim.prompt else 1  # The run's own turn.
            most_turns = window + max(assistant.history_step, 1)
        messages, held = model_history.with_asides_told(messages, most_turns)
        messages, step = model_history.resumable(messages, held, decided=bool(claim.calls))
        if not claim.prompt:
            messages = model_history.ending_in_a_request(messages)
        kept: Sequence[ai.ModelMessage] = messages
        if window is not None:
            kept = model_history.last_turns(kept, window, assistant.history_step)
        kept = model_history.opened_by_the_user(model_history.since_summary(kept))
        return model_history.copied_for_hooks(kept, assistant.agent), step


async def _run_pausable(agent: AbstractAgent[Any, Any], options: dict[str, Any]) -> Any:
    """Let any agent end on calls that wait, as one with ``DeferredToolRequests`` does."""
    try:
        return await agent.run(output_type=[agent.output_type, DeferredToolRequests], **options)
    except UserError as error:
        if "custom run `output_type`" not in str(error):  # Raised before anything has happened.
            raise
    return await agent.run(**options)
