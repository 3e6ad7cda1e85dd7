"""Noticing the agents that a run's tools call, so that what they use is counted."""

import asyncio
import inspect
import types
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pydantic_ai import CapturedConversation, Conversation, RunContext, capture_run_conversation
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.usage import RunUsage

from conversation_kit.concurrency.workers import in_a_tool

T = TypeVar("T")

#: AnyIO must not start its tasks eagerly, and cannot tell that another factory would.
EAGER = getattr(asyncio, "eager_task_factory", None)


class SubRun(NamedTuple):
    """One run of a sub-agent, as far as it has got."""

    messages: Sequence[ModelMessage]
    #: Where its own messages begin.
    start: int
    #: Whether it was given ``ctx.usage``, and so has added its responses to its caller's.
    shares_usage: bool

    @property
    def responses(self) -> list[ModelResponse]:
        return [m for m in self.messages[self.start :] if isinstance(m, ModelResponse)]

    @property
    def goes_on(self) -> bool:
        """Whether another request is due: it has just begun, or it has called a tool."""
        calls = [call for response in self.responses[-1:] for call in response.tool_calls]
        return not self.responses or any(call.tool_kind != "output" for call in calls)


@dataclass(eq=False, slots=True)
class Capture:
    """Shows the next run that begins, if any does."""

    captured: CapturedConversation
    callers_usage: RunUsage
    opened_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    #: How many responses the run had when it was last let go on.
    checked: int | None = None
    #: How many messages it had when it was cancelled with a request under way.
    cut_at: int | None = None
    _last_read: Conversation | None = None
    _shares_usage: bool = False

    def read(self) -> Conversation | None:
        # That of a run which has ended may be kept, with the usage as it was when first read.
        conversation = self.captured.conversation
        if conversation is not None and conversation is not self._last_read:
            self._last_read = conversation
            self._shares_usage = conversation.usage == self.callers_usage
        return conversation

    def run(self) -> SubRun | None:
        if (conversation := self.read()) is None:
            return None
        messages = conversation.messages
        start = next((n for n, m in enumerate(messages) if m.run_id == messages[-1].run_id), 0)
        begun_at = messages[start].timestamp if messages else None
        if begun_at is None or begun_at < self.opened_at:  # It has only the history it was given.
            start = len(messages)
        if self.cut_at == len(messages):  # The provider bills what it had begun.
            cut = ModelResponse([], state="interrupted", run_id=messages[-1].run_id)
            messages = [*messages, cut]
        return SubRun(messages, start, self._shares_usage)

    def is_about_to_ask(self) -> bool:
        """Say so once for each request."""
        if (run := self.run()) is None:
            return False
        if is_due := run.goes_on and self.checked != len(run.responses):
            self.checked = len(run.responses)
        return is_due

    def note_cancelled(self) -> None:
        run = self.run()
        if run and run.goes_on and run.messages[run.start :] and run.messages[-1].kind == "request":
            self.cut_at = len(run.messages)


class SubAgents:
    """The runs that began inside one run's tool calls. ``before_request`` may end the call."""

    def __init__(self, before_request: Callable[[], Awaitable[None]] | None) -> None:
        self._before_request = before_request
        self._captures: list[Capture] = []
        self._refusal: Exception | None = None
        self._is_open = True

    def close(self) -> None:
        """The run has ended. A task that outlives it, such as a worker, is no longer its own."""
        self._before_request, self._refusal, self._is_open = None, None, False

    async def watch(self, ctx: RunContext[Any], call: Awaitable[T]) -> T:
        """Await a tool call, or a task that one has started."""
        own: list[Capture] = []
        try:
            return await self._step_by_step(ctx, call, own)
        except ExceptionGroup:  # As a task group reports it.
            if self._refusal:
                raise self._refusal from None
            raise
        finally:
            if own and own[-1].read() is None:
                self._captures.remove(own[-1])

    async def _watch_beside(
        self, ctx: RunContext[Any], work: Awaitable[T], together: list[asyncio.Task[Any]]
    ) -> T:
        """A refusal ends the tasks that began ``together``. ``gather`` would let them spend on."""
        try:
            return await self.watch(ctx, work)
        except Exception:
            if self._refusal:
                for other in set(together) - {asyncio.current_task()}:
                    other.cancel()
                together.clear()
            raise

    @types.coroutine
    def _step_by_step(
        self, ctx: RunContext[Any], call: Awaitable[T], own: list[Capture]
    ) -> Generator[Any, Any, T]:
        """Pydantic AI shows only the first run inside a capture, and gives no hook into it.

        So the call is resumed by hand: it gets a new capture whenever it has used the last one up,
        and is held before a run's next request.
        """
        steps = call.__await__()
        thrown: BaseException | None = None
        refusal: Exception | None = None
        with ExitStack() as captures:
            while True:
                if self._is_open and (not own or own[-1].read() is not None):
                    captured = captures.enter_context(capture_run_conversation())
                    own.append(Capture(captured, ctx.usage))
                    self._captures.append(own[-1])
                try:
                    with self._watching_its_tasks(ctx) if self._is_open else nullcontext():
                        waiting = steps.throw(thrown) if thrown else next(steps)
                except StopIteration as returned:
                    result: T = returned.value
                    return result
                except asyncio.CancelledError:
                    if refusal:
                        raise refusal from None
                    raise
                latest = own[-2:]  # The last may be unused.
                try:
                    thrown = None
                    yield waiting
                except BaseException as error:
                    thrown = error
                    for each in latest if isinstance(error, asyncio.CancelledError) else ():
                        each.note_cancelled()
                    continue
                try:
                    if self._before_request and any(each.is_about_to_ask() for each in latest):
                        yield from self._before_request().__await__()
                except Exception as error:  # Code is ready to be cancelled at any ``await``.
                    thrown = asyncio.CancelledError()
                    self._refusal = refusal = error
                except BaseException as error:
                    thrown = error

    @contextmanager
    def _watching_its_tasks(self, ctx: RunContext[Any]) -> Iterator[None]:
        """Or agents that run side by side would share one capture.

        This lasts for one step of the call, during which the loop runs nobody else's code.
        """
        loop = asyncio.get_running_loop()
        usual: Any = loop.get_task_factory()
        create = (
            partial(asyncio.Task, loop=loop) if usual in (None, EAGER) else partial(usual, loop)
        )
        together: list[asyncio.Task[Any]] = []

        def create_task(_: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
            context = options.get("context")
            if not (inspect.iscoroutine(work) and (context is None or context.get(in_a_tool))):
                return create(work, **options)
            task = create(self._watch_beside(ctx, work, together), **options)
            together.append(task)
            task.add_done_callback(lambda _: work.close())  # It may be cancelled before it begins.
            return task

        loop.set_task_factory(create_task)
        try:
            yield
        finally:
            loop.set_task_factory(usual)

    def runs(self) -> Iterator[SubRun]:
        """Yield each once, though a run that has added nothing yet ends with another's messages."""
        seen: set[str | None] = set()
        for run in filter(None, map(Capture.run, self._captures)):
            if run.start < len(run.messages) and run.messages[-1].run_id not in seen:
                seen.add(run.messages[-1].run_id)
                yield run
