"""Each call from Python as a request. It is built on the caller's thread, and started on a loop."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Model, Q
from django.utils.translation import gettext

from conversation_kit import runs
from conversation_kit.access import policy
from conversation_kit.concurrency.workers import in_database_thread, in_site_thread
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.files import uploads
from conversation_kit.identity import Identity, User
from conversation_kit.models import Approval, PendingWork
from conversation_kit.requests import Decision, RunRequest

from . import arguments as checked
from .arguments import Files, Id

WAIT_SECONDS = 60.0
POLL_SECONDS = 0.2


@dataclass(frozen=True, slots=True)
class Call:
    """A request that may not know yet whose it is. Without a user, it is the thread's owner's."""

    request: RunRequest
    files: Files = ()

    def for_owner(self) -> RunRequest:
        request = self.request
        if request.user.pk is not None:
            return request
        if (owner := policy.owner_of(request.thread_id)) is None:
            if request.decisions or request.deferred_results:
                raise ThreadNotFound(request.thread_id)
            return request
        approver = None if request.approver == owner.user else request.approver
        return replace(request, identity=owner, approver=approver)

    async def start(self) -> runs.Runner:
        is_known = self.request.user.pk is not None
        request = self.request if is_known else await in_database_thread(self.for_owner)
        if request.decisions or request.deferred_results:
            runner = await start_between_answers(request, WAIT_SECONDS)
        else:
            runner = await (self._start_with_files(request) if self.files else runs.start(request))
        assert isinstance(runner, runs.Runner)  # It did not ask to wait.
        return runner

    async def _start_with_files(self, request: RunRequest) -> runs.Runner | runs.Queued:
        ids = await in_site_thread(uploads.store_files, self.files, request.identity)
        try:
            return await runs.start(replace(request, attachments=ids))
        except Exception:
            await in_site_thread(uploads.discard_unsent, ids)
            raise


async def start_between_answers(request: RunRequest, seconds: float) -> runs.Runner | runs.Queued:
    """A chat goes on beside a call that was set aside, and its result has to get a word in."""
    under_way = Q(thread__runs__live=True) | Q(thread__pending_work__kind=PendingWork.Kind.ATTEMPT)
    aside = Approval.objects.filter(thread=request.thread_id, pending=True).exclude(set_aside="")
    for _ in range(round(seconds / POLL_SECONDS)):
        try:
            if not await in_database_thread(aside.filter(under_way).exists):
                return await runs.start(request)
        except Refused as refusal:  # A prompt may have got in first.
            if refusal.code != "busy" or not await in_database_thread(aside.exists):
                raise
        await asyncio.sleep(POLL_SECONDS)
    return await runs.start(request)


def asking(
    thread_id: Id,
    prompt: str,
    user: User,
    agent: str,
    run_id: Id | None,
    subject: Model | None,
    files: Files = (),
) -> Call:
    request = RunRequest(
        thread_id=checked.thread_id(thread_id),
        identity=Identity() if user is None else Identity(user=checked.saved_user(user)),
        agent=agent,
        subject=subject,
        subject_key=checked.subject_key(subject),
        prompt=checked.text("prompt", prompt),
        run_id=checked.run_id(run_id),
    )
    if not (checked.files(files) or request.prompt.strip()):
        raise Refused("invalid", gettext("The message is empty."))
    return Call(request, files)


def deciding(
    thread_id: Id,
    interrupt_id: Id,
    by: User,
    *,
    approved: bool,
    reason: str = "",
    arguments: Mapping[str, Any] | None = None,
) -> Call:
    if not isinstance(arguments, Mapping | None):
        raise TypeError(f"arguments must be a mapping, not {type(arguments).__name__}.")
    decision = Decision(
        interrupt_id=checked.identifier("interrupt_id", interrupt_id),
        approved=approved,
        reason=checked.text("reason", reason),
        arguments=arguments,
    )
    return _on(thread_id, decisions=[decision], approver=checked.saved_user(by))


def resolving(thread_id: Id, tool_call_id: str, result: str) -> Call:
    results = {checked.text("tool_call_id", tool_call_id): checked.text("result", result)}
    return _on(thread_id, deferred_results=results)


def _on(thread_id: Id, **fields: Any) -> Call:
    return Call(RunRequest(thread_id=checked.thread_id(thread_id), identity=Identity(), **fields))
