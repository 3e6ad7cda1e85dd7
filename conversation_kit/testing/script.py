"""A model that says what a test tells it to."""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any, Self
from unittest import mock

from asgiref.sync import sync_to_async
from django.utils.asyncio import async_unsafe
from pydantic_ai import Agent, models
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel

from conversation_kit import runs
from conversation_kit.concurrency import blocking
from conversation_kit.requests import RunRequest
from conversation_kit.runs import titles
from conversation_kit.transports.python import arguments

from .database import current_turn, shared_connections

Reply = str | ToolCallPart | Sequence[str | ToolCallPart] | Exception


def call(tool: str, /, **arguments: Any) -> ToolCallPart:
    """A reply in which the model calls a tool."""
    return ToolCallPart(tool, arguments)


class Script:
    """While this is entered, every agent's model gives these replies, one for each request.

    A reply is a text, a ``call()``, a list of those, or an exception to raise. Everything else
    is real: tools, hooks, middleware and store. They use the test's own database connections.
    """

    def __init__(self, *replies: Reply) -> None:
        for reply in replies:
            parts = reply if isinstance(reply, list | tuple) else [reply]
            valid = parts and all(isinstance(part, str | ToolCallPart) for part in parts)
            if not (valid or isinstance(reply, Exception)):
                raise TypeError(f"{reply!r} is not a text, a call(), a list of them or an error.")
        #: The messages that the model was sent, for each request.
        self.requests: list[list[ModelMessage]] = []
        self._replies = deque(replies)
        self._overrun = False
        self._patches = ExitStack()
        #: The threads with a submitted prompt that has yet to be answered.
        self._submitted: deque[str] = deque()
        self._is_async = False

    @property
    def results(self) -> dict[str, Any]:
        """What the model was last told by each tool, by the tool's name."""
        parts = (part for sent in self.requests for message in sent for part in message.parts)
        return {part.tool_name: part.content for part in parts if isinstance(part, ToolReturnPart)}

    @async_unsafe("Use 'async with' for a Script in an async test.")
    def __enter__(self) -> Self:
        model = FunctionModel(
            self._respond_whole, stream_function=self._respond, model_name="script"
        )
        unscripted, submit = Agent.iter, runs.submit

        # A run has a context of its own, which an ``override()`` here would not reach.
        @asynccontextmanager
        async def scripted(agent: Agent[Any, Any], *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            with agent.override(model=model):
                async with unscripted(agent, *args, **kwargs) as run:
                    yield run

        def submit_and_answer(request: RunRequest) -> None:
            submit(request)
            self._submitted.append(request.thread_id)
            if not (self._is_async or current_turn.get() or arguments.in_transaction()):
                blocking.submit(self._answer_submitted(), blocking.callers_loop()).result()

        self._patches.enter_context(mock.patch.object(runs, "submit", submit_and_answer))
        self._patches.enter_context(shared_connections())
        self._patches.enter_context(mock.patch.object(Agent, "iter", scripted))
        # A title is written after the answer, when the test may have left the script.
        self._patches.enter_context(mock.patch.object(titles, "begin"))
        self._patches.enter_context(models.override_allow_model_requests(False))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._patches:
            if self._submitted and kind is None and not self._is_async:
                blocking.submit(self._answer_submitted(), blocking.callers_loop()).result()
        if self._overrun:
            raise AssertionError("The model was asked for more replies than the script has.")
        if self._replies and kind is None:
            raise AssertionError(f"The model was never asked for {list(self._replies)!r}.")

    async def __aenter__(self) -> Self:
        self._is_async = True
        return await sync_to_async(self.__enter__)()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                await self._answer_submitted()
        finally:
            await sync_to_async(self.__exit__)(kind)

    async def _answer_submitted(self) -> None:
        """Do what a server would."""
        while self._submitted:
            await runs.work_off(self._submitted.popleft())

    def _next(self, messages: list[ModelMessage]) -> Sequence[str | ToolCallPart]:
        self.requests.append(messages)
        if not self._replies:
            self._overrun = True
            raise AssertionError("The script has no reply left.")
        reply = self._replies.popleft()
        if isinstance(reply, Exception):
            raise reply
        return [reply] if isinstance(reply, str | ToolCallPart) else reply

    async def _respond(self, messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[Any]:
        for index, part in enumerate(self._next(messages)):
            if isinstance(part, str):
                yield part
            else:
                yield {index: DeltaToolCall(part.tool_name, part.args_as_json_str())}

    async def _respond_whole(self, messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        parts = self._next(messages)
        return ModelResponse(
            [
                TextPart(p) if isinstance(p, str) else ToolCallPart(p.tool_name, p.args)
                for p in parts
            ]
        )
