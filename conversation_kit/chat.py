"""Talking to a thread from Python: a view, a task or the shell.

Each function is a thin way into the same runner as the socket, so the same middleware, limits
and guarantees apply, and open pages see the run live.
"""

import asyncio
import re
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from ag_ui import core
from asgiref.sync import sync_to_async
from django.contrib.auth import get_user_model
from django.db.transaction import TransactionManagementError
from pydantic import TypeAdapter
from pydantic_ai.messages import ModelMessage

from . import runs
from .concurrency import blocking
from .concurrency.workers import in_database_thread
from .db.transactions import kit_connection
from .exceptions import Refused, RunFailed, ThreadNotFound, unreadable
from .history import ParsedHistory, transcript
from .identity import Identity, User
from .models import THREAD_ID_PATTERN, Run, Thread
from .requests import Decision, RunRequest
from .storage.backends import get_backend
from .text.cleaning import fix_surrogates
from .transports.ag_ui import decoder

__all__ = [
    "Answer",
    "aapprove",
    "aask",
    "adeny",
    "aget_messages",
    "approve",
    "aresolve",
    "ask",
    "astream",
    "deny",
    "get_messages",
    "resolve",
    "stream",
]

Id = str | uuid.UUID
Start = Callable[[], Awaitable[runs.Runner]]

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


def ask(
    thread_id: Id,
    prompt: str,
    *,
    user: User = None,
    agent: str = "default",
    run_id: Id | None = None,
) -> Answer:
    """Ask, and wait for the answer.

    With ``user``, the thread has to be theirs or new. Without, the run is the thread's owner's.
    Raises ``Refused``, ``ThreadNotFound`` or ``RunFailed``.
    """
    return _wait(_asking(thread_id, prompt, user, agent, run_id))


async def aask(
    thread_id: Id,
    prompt: str,
    *,
    user: User = None,
    agent: str = "default",
    run_id: Id | None = None,
) -> Answer:
    """The async form of ``ask``. Cancelling it does not stop the run."""
    start = await sync_to_async(_asking)(thread_id, prompt, user, agent, run_id)
    return await _answer(await start())


def stream(
    thread_id: Id,
    prompt: str,
    *,
    user: User = None,
    agent: str = "default",
    run_id: Id | None = None,
) -> Iterator[core.BaseEvent]:
    """Ask, and return the run's AG-UI events. Leaving them unread does not stop the run."""
    start, loop = _asking(thread_id, prompt, user, agent, run_id), blocking.callers_loop()
    return blocking.iterate(_events_of(blocking.submit(start(), loop).result()), loop)


async def astream(
    thread_id: Id,
    prompt: str,
    *,
    user: User = None,
    agent: str = "default",
    run_id: Id | None = None,
) -> AsyncGenerator[core.BaseEvent, None]:
    """The async form of ``stream``. The run starts when the iteration does."""
    start = await sync_to_async(_asking)(thread_id, prompt, user, agent, run_id)
    async for event in _events_of(await start()):
        yield event


def approve(
    thread_id: Id, interrupt_id: Id, *, by: User, arguments: Mapping[str, Any] | None = None
) -> Answer:
    """Approve a call, optionally with other arguments. The run goes on as the thread's owner."""
    return _wait(_deciding(thread_id, interrupt_id, by, approved=True, arguments=arguments))


async def aapprove(
    thread_id: Id, interrupt_id: Id, *, by: User, arguments: Mapping[str, Any] | None = None
) -> Answer:
    """The async form of ``approve``."""
    deciding = sync_to_async(_deciding)
    start = await deciding(thread_id, interrupt_id, by, approved=True, arguments=arguments)
    return await _answer(await start())


def deny(thread_id: Id, interrupt_id: Id, *, by: User, reason: str = "") -> Answer:
    """Deny a call. The model is told the reason, and answers."""
    return _wait(_deciding(thread_id, interrupt_id, by, approved=False, reason=reason))


async def adeny(thread_id: Id, interrupt_id: Id, *, by: User, reason: str = "") -> Answer:
    """The async form of ``deny``."""
    deciding = sync_to_async(_deciding)
    start = await deciding(thread_id, interrupt_id, by, approved=False, reason=reason)
    return await _answer(await start())


def resolve(thread_id: Id, tool_call_id: str, result: str) -> Answer:
    """Give the result of a call that raised ``CallDeferred``. The run goes on as the owner."""
    return _wait(_resolving(thread_id, tool_call_id, result))


async def aresolve(thread_id: Id, tool_call_id: str, result: str) -> Answer:
    """The async form of ``resolve``."""
    start = await sync_to_async(_resolving)(thread_id, tool_call_id, result)
    return await _answer(await start())


def get_messages(thread_id: Id) -> list[ModelMessage]:
    """Return a thread's settled messages, whoever owns it. A new thread has none."""
    return _copy_of(get_backend().read(_thread_id(thread_id)))


async def aget_messages(thread_id: Id) -> list[ModelMessage]:
    """The async form of ``get_messages``."""
    if await sync_to_async(lambda: kit_connection().in_atomic_block)():
        return await sync_to_async(get_messages)(thread_id)  # Only that connection sees its rows.
    return await asyncio.to_thread(_copy_of, await get_backend().aread(_thread_id(thread_id)))


def _copy_of(history: ParsedHistory) -> list[ModelMessage]:
    if history.problem:
        raise unreadable(history.problem)
    return deepcopy(list(history.messages))  # The cache shares them with live chats.


async def start_decided(thread_id: str, decision: Decision, by: User) -> runs.Runner:
    request = await _as_owner(thread_id)
    approver = None if by == request.user else by
    return await runs.start(replace(request, decisions=[decision], approver=approver))


async def _as_owner(thread_id: str) -> RunRequest:
    if (identity := await in_database_thread(_owner_of, thread_id)) is None:
        raise ThreadNotFound(thread_id)
    return RunRequest(thread_id=thread_id, identity=identity)


# These three run on the caller's thread, which has its transaction and can load its lazy user.


def _asking(thread_id: Id, prompt: str, user: User, agent: str, run_id: Id | None) -> Start:
    _require_autocommit()
    identity = Identity() if user is None else Identity(user=_loaded(user))
    blank = RunRequest(thread_id=_thread_id(thread_id), identity=identity, agent=agent)
    frame = {"prompt": _text("prompt", prompt), "runId": run_id and _id("run_id", run_id)}
    request = decoder.decode_run(frame, blank)

    async def start() -> runs.Runner:
        owner = await in_database_thread(_owner_of, request.thread_id) if user is None else None
        return await runs.start(replace(request, identity=owner or identity))

    return start


def _deciding(
    thread_id: Id,
    interrupt_id: Id,
    by: User,
    *,
    approved: bool,
    reason: str = "",
    arguments: Mapping[str, Any] | None = None,
) -> Start:
    _require_autocommit()
    if not isinstance(arguments, Mapping | None):
        raise TypeError(f"arguments must be a mapping, not {type(arguments).__name__}.")
    decision = Decision(
        interrupt_id=_id("interrupt_id", interrupt_id),
        approved=approved,
        reason=_text("reason", reason),
        arguments=arguments,
    )
    return partial(start_decided, _thread_id(thread_id), decision, _loaded(by))


def _in_transaction() -> bool:
    return kit_connection().in_atomic_block


def _resolving(thread_id: Id, tool_call_id: str, result: str) -> Start:
    _require_autocommit()
    checked_id = _thread_id(thread_id)
    results = {_text("tool_call_id", tool_call_id): _text("result", result)}

    async def start() -> runs.Runner:
        return await runs.start(replace(await _as_owner(checked_id), deferred_results=results))

    return start


def _require_autocommit() -> None:
    if _in_transaction():
        raise TransactionManagementError(
            "A run cannot start inside a transaction: it uses other connections, which would not "
            "see the transaction's rows and could wait for its locks. Use transaction.on_commit(), "
            "@transaction.non_atomic_requests on a view, or conversation_kit.testing.Script in "
            "a TestCase."
        )


def _loaded(user: User) -> User:
    if not getattr(user, "is_authenticated", True):
        raise Refused("forbidden", "The user is not signed in.")
    if not isinstance(user, get_user_model()) or user._state.adding:
        raise TypeError(f"Expected a saved user, not {user!r}.")
    # Not the lazy object itself, which would keep its request alive for as long as the run.
    return getattr(user, "_wrapped", user)


def _text(name: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}.")
    return fix_surrogates(value)


def _id(name: str, value: Id) -> str:
    return _text(name, str(value) if isinstance(value, uuid.UUID) else value)


def _thread_id(value: Id) -> str:
    if not re.fullmatch(THREAD_ID_PATTERN, thread_id := _id("thread_id", value)):
        raise Refused("invalid", "A thread id is 1 to 128 ASCII letters, digits, - and _.")
    return thread_id


def _owner_of(thread_id: str) -> Identity | None:
    threads = Thread.objects.select_related("owner")
    row = threads.defer("conversation").filter(pk=thread_id).first()
    if row is None:
        return None
    if row.owner:
        return Identity(user=row.owner)
    if row.guest:
        network = row.runs.order_by("-pk").values_list("payer", flat=True).first()
        return Identity(guest=row.guest, network=network or "")
    return Identity()


def _wait(start: Start) -> Answer:
    loop = blocking.callers_loop()
    runner = blocking.submit(start(), loop).result()
    answer = blocking.submit(_answer(runner), loop)
    try:
        return answer.result()
    except KeyboardInterrupt:  # The process may be about to end, so store what was said.
        loop.call_soon_threadsafe(runner.halt, Run.Status.STOPPED)
        answer.exception()
        raise


async def _events_of(runner: runs.Runner) -> AsyncGenerator[core.BaseEvent, None]:
    async for events in runner.log.follow():
        for event in events:
            yield _events.validate_python(event)


async def _answer(runner: runs.Runner) -> Answer:
    async for _ in runner.log.follow():
        pass
    last = runner.log.since(0)[-1]
    if last["type"] == "RUN_ERROR":
        failure = RunFailed(last["code"], last["message"])
        if runner.run.error:
            failure.add_note(runner.run.error)  # For tracebacks; ``str()`` leaves it out.
        raise failure
    outcome = last["outcome"]
    said = transcript.entries(runner.turn.messages())
    return Answer(
        outcome=outcome["type"],
        output=runner.turn.output if outcome["type"] == "success" else None,
        text="\n\n".join(entry.text for entry in said if entry.kind == "assistant" and entry.text),
        interrupts=[core.Interrupt.model_validate(i) for i in outcome.get("interrupts", ())],
    )
