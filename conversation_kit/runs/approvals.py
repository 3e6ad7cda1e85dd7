"""Calls that a run pauses on. Only the server's own record says which exist."""

import json
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy

from django.utils import timezone
from django.utils.translation import gettext
from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    ToolApproved,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai.messages import ToolCallPart
from pydantic_core import to_json

from conversation_kit.access import policy
from conversation_kit.exceptions import AlreadyDecided, Refused
from conversation_kit.history import WITHDRAWN, Result
from conversation_kit.models import Approval
from conversation_kit.requests import Decision, RunRequest
from conversation_kit.text import json_values
from conversation_kit.text.cleaning import database_safe

from . import arguments

DENIED = "The tool call was denied."
MOVED_ON = "The tool call did not run: the user sent a new message instead."
NOT_AWAITED = "The user sent a new message before the result came. The call may still take effect."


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
        asked.append(approval)
    for call in deferred.calls:
        kind = Approval.Kind.CLIENT if call.tool_name in client_tools else Approval.Kind.EXTERNAL
        asked.append(_row(call, deferred, kind))
    return asked


async def authorize(request: RunRequest) -> None:
    """Refuse decisions that the assistant does not let this person make."""
    by_key = {str(approval.key): approval for approval in request.stored.pending}
    for decision in request.decisions:
        approval = by_key.get(decision.interrupt_id)
        # An owner may always say no: a new message would do the same.
        if approval is None or not (decision.approved or request.approver):
            continue
        versions = [json.loads(approval.arguments)]
        if decision.arguments is not None:
            arguments.check_edit(approval, decision.arguments)
            versions.append(decision.arguments)
        for version in versions:
            if not await policy.may_approve(request.actor, request, approval, version):
                raise Refused("forbidden", gettext("Someone else has to answer this request."))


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
    """Save a request's answers, under the claim's lock. Returns every call of the pause."""
    pending = [copy(approval) for approval in request.stored.pending]
    decided = _apply_decisions(request, pending)
    decided += _apply_results(request.tool_results, pending, Approval.Kind.CLIENT)
    decided += _apply_results(request.deferred_results, pending, Approval.Kind.EXTERNAL)
    if not decided:
        raise Refused("invalid", gettext("There is no new message, and no open call is answered."))
    _save(request, decided)
    if all(call.decision != Approval.Decision.OPEN for call in pending):
        _take_up(pending)
    return pending


def deny_pending(request: RunRequest) -> dict[str, Result]:
    """End the pause for a new prompt. Returns what to tell the model, by call id."""
    if any(decision.approved for decision in request.decisions):
        raise Refused("invalid", gettext("Send an approval and a new message one at a time."))
    pending = [copy(approval) for approval in request.stored.pending]
    decided = _apply_decisions(request, pending)
    for call in pending:
        if call.decision == Approval.Decision.OPEN:
            call.decision, call.reply = Approval.Decision.DENIED, _why_left(call)
            decided.append(call)
        elif call.decision == Approval.Decision.APPROVED:  # It waited for the others, in vain.
            call.reply = MOVED_ON
            call.save(update_fields=["reply"])
    _save(request, decided)
    _take_up(pending)
    return known_results(pending)


def moved_on(pending: Sequence[Approval]) -> dict[str, Result]:
    """Return what ``deny_pending`` will tell the model, without deciding anything."""
    left = {call.tool_call_id: _denial(call, _why_left(call)) for call in pending}
    return left | known_results(pending)


def last_pause(thread_id: str) -> list[Approval]:
    asked = Approval.objects.filter(thread=thread_id)
    return list(asked.filter(run=asked.order_by("-run").values("run")[:1]).order_by("pk"))


def known_results(calls: Sequence[Approval]) -> dict[str, Result]:
    """Return the results that need no tool to run, by call id."""
    known = {}
    for call in calls:
        if call.decision == Approval.Decision.ANSWERED:
            known[call.tool_call_id] = Result("success", call.reply)
        elif call.decision == Approval.Decision.DENIED or call.reply == MOVED_ON:
            known[call.tool_call_id] = _denial(call, call.reply or DENIED)
    return known


def results(calls: Sequence[Approval]) -> DeferredToolResults:
    answers = DeferredToolResults()
    for call in calls:
        if metadata := json.loads(call.metadata):
            answers.metadata[call.tool_call_id] = metadata
        if call.decision == Approval.Decision.ANSWERED:
            answers.calls[call.tool_call_id] = call.reply
        elif call.decision == Approval.Decision.APPROVED:
            edited = json.loads(call.edited_arguments) if call.edited_arguments else None
            answers.approvals[call.tool_call_id] = ToolApproved(override_args=edited)
        else:
            answers.approvals[call.tool_call_id] = ToolDenied(call.reply or DENIED)
    return answers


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
    answered = [call for call in pending if _is_open(call, kind) and call.tool_call_id in replies]
    for call in answered:
        call.decision = Approval.Decision.ANSWERED
        call.reply = database_safe(replies[call.tool_call_id])
    return answered


def _why_left(call: Approval) -> str:
    if call.kind == Approval.Kind.EXTERNAL:
        return NOT_AWAITED
    return MOVED_ON if call.owner_may_approve else WITHDRAWN


def _denial(call: Approval, text: str) -> Result:
    return Result("interrupted" if call.kind == Approval.Kind.EXTERNAL else "denied", text)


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
    by = None if request.deferred_results else request.actor.pk
    for call in decided:
        call.decided_by_id, call.decided_at = by, timezone.now()
        call.save(
            update_fields=["decision", "reply", "edited_arguments", "decided_by", "decided_at"]
        )


def _take_up(pending: Sequence[Approval]) -> None:
    if pending:
        Approval.objects.filter(pk__in=[call.pk for call in pending]).update(pending=False)


def _is_open(call: Approval, kind: Approval.Kind) -> bool:
    return call.kind == kind and call.decision == Approval.Decision.OPEN


def _row(call: ToolCallPart, deferred: DeferredToolRequests, kind: Approval.Kind) -> Approval:
    validated = deferred.validated_args.get(call.tool_call_id)
    return Approval(
        kind=kind,
        tool_call_id=database_safe(call.tool_call_id),
        tool_name=database_safe(call.tool_name),
        arguments=_json(arguments.as_they_will_run(call, validated)),
        metadata=_json(deferred.metadata.get(call.tool_call_id, {})),
    )


def _json(value: object) -> str:
    return to_json(json_values.json_safe(value), bytes_mode="base64", inf_nan_mode="null").decode()
