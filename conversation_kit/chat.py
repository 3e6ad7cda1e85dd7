"""Talking to a thread from Python: a view, a task or the shell.

Each function is a thin way into the same runner as the socket, so the same middleware, limits
and guarantees apply, and open pages see the run live.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

from ag_ui import core
from asgiref.sync import async_to_sync
from pydantic import TypeAdapter
from pydantic_ai.messages import ModelMessage

from . import records, runs
from .exceptions import Refused, RunFailed
from .identity import Identity, User
from .models import Thread
from .requests import Decision, RunRequest
from .text import mend
from .transactions import kit_connection
from .workers import in_database

__all__ = [
    "Answer",
    "aapprove",
    "aask",
    "adeny",
    "aget_messages",
    "approve",
    "ask",
    "deny",
    "get_messages",
    "stream",
]

_events: TypeAdapter[core.Event] = TypeAdapter(core.Event)


@dataclass(frozen=True, kw_only=True, slots=True)
class Answer:
    outcome: Literal["success", "interrupt", "cancelled"]
    #: The agent's output: its text, or an instance of its output type. ``None`` unless success.
    output: Any
    #: Everything that the assistant wrote in this run.
    text: str
    #: The approvals that the thread now waits for.
    interrupts: Sequence[core.Interrupt]


async def aask(
    thread_id: str,
    prompt: str,
    *,
    user: User = None,
    agent: str = "default",
    run_id: str | None = None,
) -> Answer:
    """Ask, and wait for the answer. Without ``user``, the run is the thread's owner's."""
    return await _answer(await _start(thread_id, user, run_id, prompt=mend(prompt), agent=agent))


async def stream(
    thread_id: str,
    prompt: str,
    *,
    user: User = None,
    agent: str = "default",
    run_id: str | None = None,
) -> AsyncIterator[core.BaseEvent]:
    """Ask, and yield the run's AG-UI events. Leaving the loop does not stop the run."""
    runner = await _start(thread_id, user, run_id, prompt=mend(prompt), agent=agent)
    async for events in runner.log.follow():
        for event in events:
            yield _events.validate_python(event)


async def aapprove(
    thread_id: str, interrupt_id: str, *, by: User, arguments: Mapping[str, Any] | None = None
) -> Answer:
    """Approve a call, optionally with other arguments. The run goes on as the thread's owner."""
    decision = Decision(interrupt_id=str(interrupt_id), approved=True, arguments=arguments)
    return await _answer(await start_decided(thread_id, decision, by))


async def adeny(thread_id: str, interrupt_id: str, *, by: User, reason: str = "") -> Answer:
    decision = Decision(interrupt_id=str(interrupt_id), approved=False, reason=reason)
    return await _answer(await start_decided(thread_id, decision, by))


async def aget_messages(thread_id: str) -> list[ModelMessage]:
    """Return a thread's settled messages, whoever owns it."""
    record = await records.read(thread_id)
    if record.problem:
        raise Refused("unreadable", f"The conversation cannot be read: {record.problem}.")
    return await asyncio.to_thread(deepcopy, list(record.messages))  # The record is shared.


ask = async_to_sync(aask)
approve = async_to_sync(aapprove)
deny = async_to_sync(adeny)
get_messages = async_to_sync(aget_messages)


async def start_decided(thread_id: str, decision: Decision, by: User) -> runs.Runner:
    identity = await in_database(_owner_of, thread_id)
    approver = None if by == identity.user else by
    request = RunRequest(
        thread_id=thread_id, identity=identity, decisions=[decision], approver=approver
    )
    return await runs.start(request)


async def _start(thread_id: str, user: User, run_id: str | None, **fields: Any) -> runs.Runner:
    if user is None:
        identity = await in_database(_owner_of, thread_id)
    elif await in_database(lambda: user.is_authenticated):  # ``request.user`` may be lazy.
        identity = Identity(user=user)
    else:
        raise Refused("forbidden", "The user is not signed in.")
    if run_id is not None:
        fields["run_id"] = run_id
    return await runs.start(RunRequest(thread_id=thread_id, identity=identity, **fields))


def _owner_of(thread_id: str) -> Identity:
    threads = Thread.objects.using(kit_connection().alias).select_related("owner")
    row = threads.defer("conversation").filter(pk=thread_id).first()
    if row and row.owner:
        return Identity(user=row.owner)
    if row and row.guest:
        network = row.runs.order_by("-pk").values_list("payer", flat=True).first()
        return Identity(guest=row.guest, network=network or "")
    return Identity()


async def _answer(runner: runs.Runner) -> Answer:
    async for _ in runner.log.follow():
        pass
    await asyncio.shield(runner.task)
    *events, last = runner.log.since(0)
    if last["type"] == "RUN_ERROR":
        raise RunFailed(last["code"], last["message"])
    texts: dict[str, str] = {}
    for event in events:
        if event["type"] == "TEXT_MESSAGE_CONTENT":
            texts[event["messageId"]] = texts.get(event["messageId"], "") + event["delta"]
    outcome = last["outcome"]
    return Answer(
        outcome=outcome["type"],
        output=runner.turn.output,
        text="\n\n".join(texts.values()),
        interrupts=[core.Interrupt.model_validate(i) for i in outcome.get("interrupts", ())],
    )
