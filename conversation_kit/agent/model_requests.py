"""Getting each of a run's requests accepted: with a summary if it is long, plainer if refused.

A failure by itself proves nothing, since the provider may be down. So the plainest request is
tried first, as a probe. Only if that is accepted, and the whole one then fails again, does the run
go down the ladder of plainer ones. It takes the first that is accepted, and remembers it.
An outage can come and go, so after a server error that evidence has to be repeated.
"""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NoReturn

from pydantic_ai import RetryModelRequest, RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    CompactionRequest,
    CompactionResult,
    CompactionThreshold,
)
from pydantic_ai.exceptions import ModelAPIError, UsageLimitExceeded
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel

from conversation_kit import history
from conversation_kit.assistants import Assistant
from conversation_kit.history import notes
from conversation_kit.history.notes import Note

from . import failures, ladder, lessons, model_settings, plainer, side_requests, tokens
from .claims import Claim
from .lessons import Lesson
from .model_history import Given
from .plainer import Plan
from .request import has_late_system_messages, request_for, without_late_system_messages
from .screening import Paragraphs
from .summaries import FULL, NoSummary, Summaries

logger = logging.getLogger("conversation_kit")

#: The most plainer requests that are tried for one.
MAX_TRIES = 10


@dataclass(frozen=True, slots=True)
class Probe:
    """A request that only shows whether the provider is up."""

    plan: Plan


@dataclass(frozen=True, slots=True)
class Search:
    """A request that was refused, and the plans that are left to try for it."""

    error: Exception
    before: Plan
    plans: deque[Plan | Probe]


class ModelRequests(AbstractCapability[Any]):
    """Shapes every attempt at a request, and decides on the next when one fails."""

    #: The attempt under way: its model, its history, and what is left out of that.
    _model: Model
    _messages: Sequence[ModelMessage]
    _beside: ModelRequestParameters
    plan: Plan

    def __init__(self, claim: Claim, assistant: Assistant, given: Given) -> None:
        self.claim, self.given, self.history_tokens = claim, given, assistant.history_tokens
        screen = Paragraphs(assistant, claim.request)
        self._summaries = Summaries(assistant.summary_model, given.backlog, screen)
        #: By model: the plan that it last accepted, and what this run has found out about it.
        self._plans: dict[str, Plan] = {}
        self._learnt: dict[str, Lesson] = {}
        self._earlier_cut: datetime | None = None
        self._search: Search | None = None
        #: The run's own messages, in which files still have their names.
        self._history: Sequence[ModelMessage] = ()
        self._notes: list[Note] = []
        #: Whether a filtered turn is left out, and the owner has yet to be told.
        self._owes_a_note = False
        self._summarized = self._summary_failed = False

    def marks(self, added: Sequence[ModelMessage]) -> dict[str, Any]:
        """Return the marks for the last of the run's messages."""
        if self._plans and added and isinstance(added[-1], ModelResponse) and added[-1].parts:
            self._accept()  # Though the answer was then cut short.
        found = {lessons.PLAINER: lessons.dump(self._learnt), notes.NOTES: notes.dump(self._notes)}
        return {name: value for name, value in found.items() if value}

    # One attempt

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        request, model = request_context, request_context.model
        if not (self._search and model.model_id == self._model.model_id):
            self._search, self.plan = None, self._plan_for(model)
        if self.given.step:
            request.messages = self.given.step.restored_in(request.messages)
        self._model, self._messages, self._history = model, request.messages, ctx.messages
        self._beside, self._summarized = request.model_request_parameters, False
        self.plan = await self.plan.with_texts(request.messages)
        repeats = self.given.keeps_its_start or ctx.run_step > 1
        request.model_settings = model_settings.with_defaults(request, repeats=repeats)
        await self._ask_for_a_summary(ctx, request)
        return request

    def get_wrapper_model(self, model: Model) -> Model:
        return RequestBuilder(model, self.plan)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self._plans and failures.is_filtered(response):
            error = failures.Filtered("The provider's content filter refused the request.")
            with suppress(failures.Filtered):  # Nothing helps, so the response ends the run.
                await self._try_again(ctx, request_context, error)
        elif self._plans:
            self._accept()
        return response

    def _plan_for(self, model: Model) -> Plan:
        if model.model_id not in self._plans:
            lesson = lessons.recall([*self.claim.past, *self.claim.opening], model.model_id)
            plan = lesson.plan if lesson else Plan()
            if lesson and not lesson.cut_is_proven:
                self._earlier_cut, plan = plan.since, plan.but(since=None)
            # A filter would refuse every later request for that turn's sake.
            earlier = [*self.given.backlog, *self.given.messages]
            filtered = lessons.failed_turns(earlier, {"content_filter"})
            self._owes_a_note = bool(filtered) and lessons.has_untold_filtered_turn(earlier)
            self._plans[model.model_id] = plan.but(refused=plan.refused | filtered)
        return self._plans[model.model_id]

    def _accept(self) -> None:
        plan, search, self._search = self.plan, self._search, None
        self._plans[self._model.model_id] = plan
        self._summaries.end_step(summarized=self._summarized)
        if self._summaries.backlog:
            self._notes.append(Note("earlier_unread"))
        if self._owes_a_note:
            self._notes.append(Note("turn_unread"))
        if not search or plan == search.before:
            return
        self._notes += lessons.notes_for(search.before, plan, self._history)
        # A window that is known is trusted more than a refusal, which may have had other reasons.
        is_new = not self._model.context_window and (plan.window or 0) >= ladder.MIN_WINDOW
        self._learnt[self._model.model_id] = Lesson(
            plan=plan if is_new else plan.but(window=None),
            learnt_at=datetime.now(UTC),
            cut_is_proven=bool(
                plan.since and plan.since in {self._earlier_cut, search.before.since}
            ),
        )

    # Summaries

    async def _ask_for_a_summary(self, ctx: RunContext[Any], request: ModelRequestContext) -> None:
        if self._is_too_long(self.plan):
            ctx.request_compaction(reason="threshold")
        elif (room := self._room(self.plan)) and not _has_a_threshold(ctx):
            await CompactionThreshold(tokens=room).prepare_model_request(ctx, request)

    async def compact_history(
        self, ctx: RunContext[Any], request: CompactionRequest
    ) -> CompactionResult | None:
        """The agent's own compaction is asked first. An overflow is left to the ladder."""
        plan = self.plan
        room = self._room(plan) or self._size(plan)
        cut = self._cut(request.messages, plan, room)
        if cut is None or request.reason == "context_overflow":
            return None
        try:
            result = await self._summaries.compact(
                ctx, request, plan, cut=cut, room=room, window=self._window(plan)
            )
        except UsageLimitExceeded:
            raise
        except Exception as error:
            logger.warning("No summary of thread %s: %s", ctx.conversation_id, type(error).__name__)
            is_needed = self._search or (self._summaries.backlog and type(error) is not NoSummary)
            self._summary_failed = not is_needed or type(error) is NoSummary
            if is_needed:
                raise failures.last_of(error) from None
            return None  # The request may well fit as it is.
        self._summarized = True
        return result

    def _cut(self, messages: Sequence[ModelMessage], plan: Plan, room: int) -> int | None:
        # A summary would make lasting what a cut leaves out for now.
        is_cut_for_now = plan.since and (self._search or self._learnt)
        if self._summary_failed or is_cut_for_now:
            return None
        return self._summaries.cut(messages, plan, room, self._window(plan))

    def _is_too_long(self, plan: Plan) -> bool:
        is_past_window = plan.window is not None and self._size(plan) > FULL * plan.window
        return bool(self._summaries.backlog) or is_past_window

    def _window(self, plan: Plan) -> int | None:
        return min(filter(None, [self._model.context_window, plan.window]), default=None)

    def _room(self, plan: Plan) -> int | None:
        limits = [self.history_tokens, int(FULL * (self._window(plan) or 0))]
        return min(filter(None, limits), default=None)

    def _size(self, plan: Plan) -> int:
        size = tokens.in_messages(plan.applied_to(self._messages))
        return size + tokens.beside_messages(self._beside)

    # Refusals

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        await self._try_again(ctx, request_context, error)

    async def _try_again(
        self, ctx: RunContext[Any], request: ModelRequestContext, error: Exception
    ) -> NoReturn:
        """Ask for the search's next attempt, or raise the error that ends it."""
        search, self._search = self._search, None
        # A server error that begins in the middle of a search is an outage.
        began_so = failures.is_server_error(search.error if search else error)
        if not (failures.is_refusal(error) or (began_so and failures.is_server_error(error))):
            raise error
        search = search or await self._begin_search(ctx, request, error)
        while search.plans:
            plan = search.plans.popleft()
            if isinstance(plan, Probe):
                await self._probe(ctx, request, plan.plan, search.error)
            elif not (self._summary_failed and plan.window != search.before.window):
                self._search, self.plan = search, plan
                raise RetryModelRequest from error
        raise search.error

    async def _begin_search(
        self, ctx: RunContext[Any], request: ModelRequestContext, error: Exception
    ) -> Search:
        self._summary_failed, plan = False, self.plan
        size = self._model.context_window if self._summaries.backlog else self._size(plan)
        last = self.claim.request.stored.messages[-1:]
        refusal = ladder.Refusal(
            messages=self._messages,
            plan=plan,
            size=min(filter(None, [size, self._window(plan)]), default=0),
            suspects=lessons.failed_turns(self.given.messages, lessons.SUSPECT),
            has_late_system=has_late_system_messages(request.messages),
            overflowed=failures.cause_of(error) == "context_overflow",
            may_forget=failures.is_refusal(error)
            or any(history.marks(message).get("ending") == "failed" for message in last),
            earlier_cut=self._earlier_cut,
        )
        if next(self._distinct(refusal), None) is None:
            raise error
        if not refusal.overflowed:
            await self._probe(ctx, request, ladder.plainest(refusal), error)
        plan = plan.but(texts=(await ladder.plainest(refusal).with_texts(self._messages)).texts)
        *plans, plainest = self._distinct(replace(refusal, plan=plan))
        again: list[Plan | Probe] = [] if refusal.overflowed else [plan]
        if again and failures.is_server_error(error):
            # Twice in a row, for a provider that fails every other request.
            again += [plan, Probe(ladder.plainest(refusal)), plan]
        return Search(error, plan, deque([*again, *plans[: MAX_TRIES - 1], plainest]))

    def _distinct(self, refusal: ladder.Refusal) -> Iterator[Plan]:
        """Yield the plans that make a request that has not been made."""
        seen = {self._shape(refusal.plan)}
        for plan in ladder.plainer_plans(refusal):
            if (shape := self._shape(plan)) not in seen:
                seen.add(shape)
                yield plan

    def _shape(self, plan: Plan) -> tuple[object, ...]:
        """Return what differs between two plans only if their requests do."""
        messages, room = plan.applied_to(self._messages), self._room(plan) or 0
        files = [len(plainer.files_of(part)) for part in plainer.holders_in(messages)]
        is_cut = plan.since != self.plan.since
        summary = not is_cut and self._is_too_long(plan)
        summary = summary and self._cut(self._messages, plan, room) is not None
        return tokens.in_messages(messages), *files, summary and room, plan.system_first

    async def _probe(
        self, ctx: RunContext[Any], request: ModelRequestContext, plan: Plan, error: Exception
    ) -> None:
        """Raise unless the provider begins to answer the plainest request."""
        messages = request_for(request.messages, self._model.system, plan)
        messages = without_late_system_messages(messages) if plan.system_first else messages
        # The provider would run its own tools, and they may have effects.
        parameters = replace(request.model_request_parameters, native_tools=[])
        try:
            response = await side_requests.send(
                ctx,
                self._model,
                messages,
                request.model_settings,
                parameters,
                enough=failures.has_output,
            )
        except (ModelAPIError, ExceptionGroup) as failure:
            raise error if failures.is_refusal(failure) else failure from None
        if failures.is_filtered(response):
            raise error


def _has_a_threshold(ctx: RunContext[Any]) -> bool:
    return any(isinstance(other, CompactionThreshold) for other in ctx.capabilities.values())


class RequestBuilder(WrapperModel):
    """Builds the request here, since no hook comes after a compaction."""

    def __init__(self, wrapped: Model, plan: Plan) -> None:
        super().__init__(wrapped)
        self.plan = plan

    def prepare_messages(
        self,
        messages: list[ModelMessage],
        model_request_parameters: ModelRequestParameters | None = None,
    ) -> list[ModelMessage]:
        built = request_for(messages, self.system, self.plan)
        prepared = super().prepare_messages(built, model_request_parameters)
        return without_late_system_messages(prepared) if self.plan.system_first else prepared
