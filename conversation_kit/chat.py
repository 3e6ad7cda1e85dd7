"""Talking to a thread from Python: a view, a task or the shell.

Each function is a thin way into the same runner as the socket, so the same middleware, limits
and guarantees apply, and open pages see the run live.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from ag_ui import core
from asgiref.sync import sync_to_async
from django.db.models import Model
from pydantic import TypeAdapter
from pydantic_ai.messages import ModelMessage
from pydantic_ai.usage import RunUsage

from . import runs
from .broadcast.events import rendered
from .concurrency import blocking
from .conversations.backends import get_backend
from .db.transactions import kit_connection
from .exceptions import RunFailed, unreadable
from .history import ParsedHistory, endings, notes
from .identity import User
from .middleware import limits
from .models import Run
from .transports.ag_ui import encoder
from .transports.python import arguments as checked
from .transports.python import calls
from .transports.python.arguments import Files, Id
from .transports.python.people import (
    ahand_back,
    ahand_over,
    apost,
    atake_over,
    hand_back,
    hand_over,
    post,
    take_over,
)
from .transports.python.transcripts import aget_transcript, get_transcript

__all__ = [
    "Answer",
    "aapprove",
    "aask",
    "adeny",
    "aget_messages",
    "aget_transcript",
    "ahand_back",
    "ahand_over",
    "apost",
    "approve",
    "aresolve",
    "ask",
    "astream",
    "asubmit",
    "atake_over",
    "deny",
    "get_messages",
    "get_transcript",
    "hand_back",
    "hand_over",
    "post",
    "resolve",
    "stream",
    "submit",
    "take_over",
]

Build = Callable[[], calls.Call]

_events: TypeAdapter[core.Event] = TypeAdapter(core.Event)


@dataclass(frozen=True, kw_only=True, slots=True)
class Answer:
    """How a run ended. It is stored by the time you have this."""

    outcome: Literal["success", "interrupt", "cancelled"]
    #: The agent's output: its text, or an instance of its output type. ``None`` unless success.
    output: Any
    #: Everything that the assistant wrote in this run and did not withdraw.
    text: str
    #: The approvals that the thread now waits for.
    interrupts: Sequence[core.Interrupt]
    #: Whether the provider ended the answer at its limit of length.
    truncated: bool = False
    #: What the model could not read, in sentences for the person who asked.
    notes: Sequence[str] = ()
    #: ``Thread.handover`` when the run ended.
    handover: str = ""
    #: The ``run_id`` that was passed, or the one that was made for it.
    run_id: str = field(default="", compare=False)
    #: What the run used, with its sub-agents.
    usage: RunUsage = field(default_factory=RunUsage, compare=False)


def ask(
    thread_id: Id,
    prompt: str,
    *,
    files: Files = (),
    user: User = None,
    agent: str = "default",
    run_id: Id | None = None,
    subject: Model | None = None,
) -> Answer:
    """Ask, and wait for the answer.

    With ``user``, the thread has to be theirs or new. Without, the run is the thread's owner's.
    Raises ``Refused``, ``ThreadNotFound`` or ``RunFailed``.
    """
    return _wait(partial(calls.asking, thread_id, prompt, user, agent, run_id, subject, files))


async def aask(
    thread_id: Id,
    prompt: str,
    *,
    files: Files = (),
    user: User = None,
    agent: str = "default",
    run_id: Id | None = None,
    subject: Model | None = None,
) -> Answer:
    """The async form of ``ask``. Cancelling it does not stop the run."""
    return await _await(
        partial(calls.asking, thread_id, prompt, user, agent, run_id, subject, files)
    )


def stream(
    thread_id: Id,
    prompt: str,
    *,
    files: Files = (),
    user: User = None,
    agent: str = "default",
    run_id: Id | None = None,
    subject: Model | None = None,
) -> Iterator[core.BaseEvent]:
    """Ask, and return the run's AG-UI events. Leaving them unread does not stop the run."""
    runner, loop = _start(
        partial(calls.asking, thread_id, prompt, user, agent, run_id, subject, files)
    )
    return blocking.iterate(_events_of(runner), loop)


async def astream(
    thread_id: Id,
    prompt: str,
    *,
    files: Files = (),
    user: User = None,
    agent: str = "default",
    run_id: Id | None = None,
    subject: Model | None = None,
) -> AsyncGenerator[core.BaseEvent, None]:
    """The async form of ``stream``. The run starts when the iteration does."""
    runner = await _astart(
        partial(calls.asking, thread_id, prompt, user, agent, run_id, subject, files)
    )
    async for event in _events_of(runner):
        yield event


def submit(
    thread_id: Id,
    prompt: str,
    *,
    user: User = None,
    agent: str = "default",
    run_id: Id | None = None,
    subject: Model | None = None,
) -> str:
    """Leave a prompt for a server process to answer, and return its run id.

    It is written in the caller's transaction, if there is one.
    Raises ``Refused`` or ``ThreadNotFound``.
    """
    request = calls.asking(thread_id, prompt, user, agent, run_id, subject).for_owner()
    limits.check_sizes(request)
    runs.submit(replace(request, retry=True))
    kit_connection().on_commit(partial(runs.nudge, request.thread_id))
    return request.run_id


async def asubmit(
    thread_id: Id,
    prompt: str,
    *,
    user: User = None,
    agent: str = "default",
    run_id: Id | None = None,
    subject: Model | None = None,
) -> str:
    """The async form of ``submit``."""
    return await sync_to_async(submit)(
        thread_id, prompt, user=user, agent=agent, run_id=run_id, subject=subject
    )


def approve(
    thread_id: Id, interrupt_id: Id, *, by: User, arguments: Mapping[str, Any] | None = None
) -> Answer:
    """Approve a call, optionally with other arguments. The run goes on as the thread's owner."""
    return _wait(
        partial(calls.deciding, thread_id, interrupt_id, by, approved=True, arguments=arguments)
    )


async def aapprove(
    thread_id: Id, interrupt_id: Id, *, by: User, arguments: Mapping[str, Any] | None = None
) -> Answer:
    """The async form of ``approve``."""
    return await _await(
        partial(calls.deciding, thread_id, interrupt_id, by, approved=True, arguments=arguments)
    )


def deny(thread_id: Id, interrupt_id: Id, *, by: User, reason: str = "") -> Answer:
    """Deny a call. The model is told the reason, and answers."""
    return _wait(
        partial(calls.deciding, thread_id, interrupt_id, by, approved=False, reason=reason)
    )


async def adeny(thread_id: Id, interrupt_id: Id, *, by: User, reason: str = "") -> Answer:
    """The async form of ``deny``."""
    return await _await(
        partial(calls.deciding, thread_id, interrupt_id, by, approved=False, reason=reason)
    )


def resolve(thread_id: Id, tool_call_id: str, result: str) -> Answer:
    """Give the result of a call that raised ``CallDeferred``. The run goes on as the owner."""
    return _wait(partial(calls.resolving, thread_id, tool_call_id, result))


async def aresolve(thread_id: Id, tool_call_id: str, result: str) -> Answer:
    """The async form of ``resolve``."""
    return await _await(partial(calls.resolving, thread_id, tool_call_id, result))


def get_messages(thread_id: Id) -> list[ModelMessage]:
    """Return a thread's settled messages, whoever owns it. A new thread has none."""
    return _copy_of(get_backend().read(checked.thread_id(thread_id)))


async def aget_messages(thread_id: Id) -> list[ModelMessage]:
    """The async form of ``get_messages``."""
    if await sync_to_async(lambda: kit_connection().in_atomic_block)():
        return await sync_to_async(get_messages)(thread_id)  # Only that connection sees its rows.
    return await asyncio.to_thread(
        _copy_of, await get_backend().aread(checked.thread_id(thread_id))
    )


def _copy_of(history: ParsedHistory) -> list[ModelMessage]:
    if history.problem:
        raise unreadable(history.problem)
    return deepcopy(list(history.messages))  # The cache shares them with live chats.


def _start(build: Build) -> tuple[runs.Runner, asyncio.AbstractEventLoop]:
    call, loop = _built(build), blocking.callers_loop()
    return blocking.submit(call.start(), loop).result(), loop


async def _astart(build: Build) -> runs.Runner:
    return await (await sync_to_async(_built)(build)).start()


def _built(build: Build) -> calls.Call:
    checked.require_autocommit()
    return build()


def _wait(build: Build) -> Answer:
    runner, loop = _start(build)
    answer = blocking.submit(_answer(runner), loop)
    try:
        return answer.result()
    except KeyboardInterrupt:  # The process may be about to end, so store what was said.
        loop.call_soon_threadsafe(runner.halt, Run.Status.STOPPED)
        answer.exception()
        raise


async def _await(build: Build) -> Answer:
    return await _answer(await _astart(build))


async def _events_of(runner: runs.Runner) -> AsyncGenerator[core.BaseEvent, None]:
    async for events in runner.log.follow():
        for frame in encoder.frames(await rendered(events)):
            yield _events.validate_python(frame)


async def _answer(runner: runs.Runner) -> Answer:
    while (ended := runner.log.outcome) is None:
        await runner.log.changed()
    if ended.cause:
        failure = RunFailed(ended.cause, ended.message or endings.message_for(ended.cause))
        if runner.run.error:
            failure.add_note(runner.run.error)  # For tracebacks; ``str()`` leaves it out.
        raise failure from runner.error
    asks = [core.Interrupt.model_validate(ask) for ask in encoder.interrupts(ended.open_calls)]
    is_stopped = ended.status == Run.Status.STOPPED
    stored = runner.stored.messages if runner.stored else ()
    return Answer(
        outcome="interrupt" if asks else "cancelled" if is_stopped else "success",
        output=runner.call.output if ended.status == Run.Status.FINISHED else None,
        text=runner.call.text(),
        interrupts=asks,
        truncated=ended.truncated,
        notes=tuple(note.message for message in stored for note in notes.on(message)),
        handover=runner.handover,
        run_id=runner.run.client_id,
        usage=runner.call.measured_usage(),
    )
