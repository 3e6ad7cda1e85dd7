"""Calls that a run pauses on. Only the server's own record says which exist."""

import json
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext
from pydantic_ai import (
    DeferredToolRequests,
    ToolDefinition,
)
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_core import to_json

from conversation_kit import history
from conversation_kit.access import policy
from conversation_kit.agent import arguments, guards
from conversation_kit.agent.claims import DENIED
from conversation_kit.agent.model_history import has_hooks
from conversation_kit.assistants import get_assistant
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import AlreadyDecided, Refused
from conversation_kit.history import (
    MARKS,
    WITHDRAWN,
    ParsedHistory,
    Result,
    steps,
    transcript,
    turns,
)
from conversation_kit.models import Approval, Run
from conversation_kit.requests import Decision, RunRequest
from conversation_kit.text import json_values
from conversation_kit.text.cleaning import database_safe
from conversation_kit.tools import previews, waiting

MOVED_ON = "The tool call did not run: the user sent a new message instead."


async def ask(
    request: RunRequest, deferred: DeferredToolRequests, tools: Mapping[str, ToolDefinition]
) -> list[Approval]:
    """Describe the calls that an agent paused on, as unsaved rows."""
    client_tools = {tool.name for tool in request.tools}
    asked = []
    for call in deferred.approvals:
        approval = _row(call, deferred, Approval.Kind.APPROVAL)
        if tool := tools.get(call.tool_name):
            approval.arguments_schema = _json(tool.parameters_json_schema)
        approval.owner_may_approve = await policy.may_approve(
            request.user, request, approval, json.loads(approval.arguments)
        )
        await previews.add(request, approval)
        asked.append(approval)
    for call in deferred.calls:
        kind = Approval.Kind.CLIENT if call.tool_name in client_tools else Approval.Kind.EXTERNAL
        asked.append(_row(call, deferred, kind))
    return asked


async def authorize(request: RunRequest) -> RunRequest:
    """Refuse decisions that this person may not make, or whose arguments would not do.

    Returns the request with the arguments as they will run.
    """
    by_key = {str(approval.key): approval for approval in request.stored.pending}
    decisions = []
    for decision in request.decisions:
        approval = by_key.get(decision.interrupt_id)
        # An owner may always say no: a new message would do the same.
        if approval and (decision.approved or request.approver):
            await _check_may_approve(request, approval, json.loads(approval.arguments))
            if decision.approved and _is_open(approval, Approval.Kind.APPROVAL):
                decision = await _with_checked_arguments(request, approval, decision)
        decisions.append(decision)
    return replace(request, decisions=decisions) if decisions else request


async def _with_checked_arguments(
    request: RunRequest, approval: Approval, decision: Decision
) -> Decision:
    edited = decision.arguments
    if waiting.has_form(approval):
        edited = await in_site_thread(waiting.check, request, approval, edited or {})
    elif edited is None:
        return decision
    else:
        arguments.check_edit(approval, edited)
    await _check_may_approve(request, approval, edited)
    return replace(decision, arguments=edited)


async def _check_may_approve(
    request: RunRequest, approval: Approval, version: Mapping[str, Any]
) -> None:
    if not await policy.may_approve(request.actor, request, approval, version):
        raise Refused("forbidden", gettext("Someone else has to answer this request."))


def answered_by(request: RunRequest) -> Approval | None:
    """Return the oldest waiting call that a request decides, or has a result for."""
    keys = {decision.interrupt_id for decision in request.decisions}
    ids = {*request.tool_results, *request.deferred_results}
    calls = (c for c in request.stored.pending if str(c.key) in keys or c.tool_call_id in ids)
    return next(calls, None)


def refuse_repeats(request: RunRequest) -> None:
    """Under the claim's lock: say what was decided, if a decision comes a second time."""
    keys = []
    for decision in request.decisions:
        with suppress(ValueError):
            keys.append(uuid.UUID(decision.interrupt_id))
    if not keys:
        return
    asked = Approval.objects.filter(thread=request.thread_id, key__in=keys)
    match asked.exclude(decision=Approval.Decision.OPEN).values_list("decision", flat=True).first():
        case Approval.Decision.APPROVED:
            message = gettext("That approval is not open: the call was already approved.")
            raise AlreadyDecided("invalid", message, "approved")
        case Approval.Decision.DENIED:
            message = gettext("That approval is not open: the call was already denied.")
            raise AlreadyDecided("invalid", message, "denied")


def decide(request: RunRequest) -> list[Approval]:
    """Save a request's answers. Returns the calls of their pause once all are answered."""
    pending = [copy(approval) for approval in request.stored.pending]
    decided = _apply_decisions(request, pending)
    for call in _apply_results(request.tool_results, pending, Approval.Kind.CLIENT):
        if call.tool_call_id in request.failed_tools:
            call.decision = Approval.Decision.FAILED
        decided.append(call)
    decided += _apply_results(request.deferred_results, pending, Approval.Kind.EXTERNAL)
    if not decided:
        raise Refused("invalid", gettext("There is no new message, and no open call is answered."))
    pause = [call for call in pending if _pause_of(call) == _pause_of(decided[0])]
    if any(call not in pause for call in decided):
        raise Refused("invalid", gettext("Answer requests from different turns one at a time."))
    _save(request, decided)
    if any(call.decision == Approval.Decision.OPEN for call in pause):
        return []
    _take_up(pause)
    return pause


def end_pause(
    request: RunRequest, *, patient: bool, replaced: Collection[datetime] = ()
) -> dict[str, Result]:
    """Make way for a new prompt. Returns what to tell the model, by call id.

    A job's calls are set aside, and so are staff's if the prompt is ``patient``. The rest are
    denied, as are approvals that were set aside from the ``replaced`` responses, named by time.
    """
    pause = [copy(approval) for approval in request.stored.paused_on]
    keys = {str(call.key) for call in request.stored.pending if call.set_aside}
    if any(decision.approved or decision.interrupt_id in keys for decision in request.decisions):
        raise Refused("invalid", gettext("Send an approval and a new message one at a time."))
    ended = _apply_decisions(request, pause)
    still_open = [call for call in pause if call.decision == Approval.Decision.OPEN]
    aside = [call for call in still_open if call.kind == Approval.Kind.EXTERNAL or patient]
    approved = [call for call in pause if call.decision == Approval.Decision.APPROVED]
    if aside:
        set_aside(request, [*aside, *approved])
    asks = (call for call in request.stored.pending if call.kind == Approval.Kind.APPROVAL)
    gone = [copy(call) for call in asks if call.set_aside and _kept(call).timestamp in replaced]
    # A job's result goes on with the last decision of its pause, so that one has to stay open.
    jobs = {c.run_id for c in request.stored.pending if c.decision == Approval.Decision.ANSWERED}
    gone = [call for call in gone if call.run_id not in jobs]
    closed = [*gone, *(call for call in pause if not call.set_aside)]
    for call in closed:
        if call.decision == Approval.Decision.OPEN:
            call.decision = Approval.Decision.DENIED
            call.reply = MOVED_ON if call.owner_may_approve else WITHDRAWN
            ended.append(call)
        elif call.decision == Approval.Decision.APPROVED:  # It waited for the others, in vain.
            call.reply = MOVED_ON
            call.save(update_fields=["reply"])
    _save(request, ended)
    _take_up(closed)
    return known_results(pause)


def set_aside(request: RunRequest, calls: Sequence[Approval]) -> None:
    """Keep calls that the conversation ends in, so that it can go on and repeat them later."""
    messages = request.stored.messages
    parts = {part.tool_call_id: part for part in history.unanswered_calls(messages)}
    responses = (m for m in reversed(messages) if isinstance(m, ModelResponse) and m.tool_calls)
    asked = next(responses, ModelResponse([]))
    # A guard may have withheld a call, or shown it with other arguments.
    shown = {(entry.tool_call_id, entry.text) for entry in transcript.entries([asked])}
    public = {key for key, part in parts.items() if (key, transcript.arguments_text(part)) in shown}
    for call in calls:
        part = parts.get(call.tool_call_id)
        kept = ToolCallPart(
            call.tool_name,
            part.args if part else call.arguments,
            call.tool_call_id,
            ui_visibility=part.ui_visibility if part and call.tool_call_id in public else "private",
        )
        call.set_aside = history.dump([ModelResponse([kept], timestamp=asked.timestamp)])
        call.save(update_fields=["set_aside"])


def repeated(calls: Sequence[Approval]) -> ModelResponse:
    """Return calls that were set aside, with the arguments that they will run with."""
    response = ModelResponse([part for call in calls for part in _kept(call).parts])
    edited = arguments.with_edits([response], calls)
    return history.marked(edited[1] if edited else response, late=str(calls[0].key))


def _kept(call: Approval) -> ModelResponse:
    [response] = ParsedHistory.parse(call.set_aside).messages
    assert isinstance(response, ModelResponse)
    return response


def last_pause(thread_id: str, opening: Sequence[ModelMessage] = ()) -> list[Approval]:
    """Return the calls of the pause that an opening repeats late, or else of the newest."""
    asked = named = Approval.objects.filter(thread=thread_id)
    if late := steps.split_late(opening)[0]:
        named = asked.filter(key=history.marks(late[-1])["late"])
    return list(asked.filter(run=named.order_by("-run").values("run")[:1]).order_by("pk"))


def known_results(calls: Sequence[Approval]) -> dict[str, Result]:
    """Return the results that need no tool to run, by call id."""
    known = {}
    for call in calls:
        if call.set_aside and call.pending:
            is_job = call.kind == Approval.Kind.EXTERNAL
            known[call.tool_call_id] = turns.NOT_FINISHED if is_job else turns.NOT_DECIDED
        elif call.decision == Approval.Decision.ANSWERED:
            known[call.tool_call_id] = Result("success", call.reply, _may_be_guarded(call))
        elif call.decision == Approval.Decision.FAILED:
            known[call.tool_call_id] = Result("failed", call.reply)
        elif call.decision == Approval.Decision.DENIED or call.reply == MOVED_ON:
            known[call.tool_call_id] = Result("denied", call.reply or DENIED)
    return known


def _may_be_guarded(call: Approval) -> bool:
    """Whether the site's code could have changed a job's result, had a run got to stream it."""
    if call.kind != Approval.Kind.EXTERNAL:
        return False
    alias = Run.objects.values_list("agent", flat=True).get(pk=call.run_id)
    if alias not in conf.AGENTS:
        return True
    agent = get_assistant(alias).agent
    return has_hooks(agent) or guards.has_own_methods(agent)


def _apply_decisions(request: RunRequest, pending: Sequence[Approval]) -> list[Approval]:
    by_key = {str(approval.key): approval for approval in pending}
    decided = []
    for decision in request.decisions:
        approval = by_key.get(decision.interrupt_id)
        if approval is None or not _is_open(approval, Approval.Kind.APPROVAL):
            raise Refused("invalid", gettext("That approval is not open."))
        _apply(decision, approval, by_owner=not request.approver)
        decided.append(approval)
    return decided


def _apply_results(
    replies: Mapping[str, str], pending: Sequence[Approval], kind: Approval.Kind
) -> list[Approval]:
    # The oldest call with an id gets its result, should the model have used that id again.
    waiting = {call.tool_call_id: call for call in reversed(pending) if _is_open(call, kind)}
    answered = [call for key, call in waiting.items() if key in replies]
    for call in answered:
        call.decision = Approval.Decision.ANSWERED
        call.reply = database_safe(replies[call.tool_call_id])
    return answered


def _pause_of(call: Approval) -> tuple[int, bool]:
    """The calls of one pause run together."""
    return call.run_id, bool(call.set_aside)


def _apply(decision: Decision, approval: Approval, *, by_owner: bool) -> None:
    if not decision.approved:
        approval.decision, approval.reply = Approval.Decision.DENIED, database_safe(decision.reason)
        if by_owner and not approval.owner_may_approve:
            approval.reply = f"{WITHDRAWN} {approval.reply}".strip()
        return
    approval.decision = Approval.Decision.APPROVED
    if decision.arguments is not None:
        approval.edited_arguments = _json(decision.arguments)


def _save(request: RunRequest, decided: Sequence[Approval]) -> None:
    by = None if request.deferred_results or request.work else request.actor.pk
    now = timezone.now()
    for call in decided:
        call.decided_by_id, call.decided_at = by, now
        call.save(
            update_fields=["decision", "reply", "edited_arguments", "decided_by", "decided_at"]
        )


def _take_up(pending: Sequence[Approval]) -> None:
    for call in pending:
        call.pending = False
    if pending:
        Approval.objects.filter(pk__in=[call.pk for call in pending]).update(pending=False)


def _is_open(call: Approval, kind: Approval.Kind) -> bool:
    return call.kind == kind and call.decision == Approval.Decision.OPEN


def _row(call: ToolCallPart, deferred: DeferredToolRequests, kind: Approval.Kind) -> Approval:
    validated = deferred.validated_args.get(call.tool_call_id)
    metadata = deferred.metadata.get(call.tool_call_id, {})
    read = metadata.get(MARKS, {}).get("arguments")  # By a form.
    return Approval(
        kind=kind,
        tool_call_id=database_safe(call.tool_call_id),
        tool_name=database_safe(call.tool_name),
        arguments=_json(arguments.as_they_will_run(call, validated) if read is None else read),
        metadata=_json(metadata),
    )


def _json(value: object) -> str:
    return to_json(json_values.json_safe(value), bytes_mode="base64", inf_nan_mode="null").decode()
