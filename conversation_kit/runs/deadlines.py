"""A browser's tool has a time to answer in, so that a closed tab leaves no thread waiting."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now

from conversation_kit.models import Approval, PendingWork, Run
from conversation_kit.models.runs import open_client_calls
from conversation_kit.requests import RunRequest

from . import inputs

NO_RESULT = (
    "No result came from the user's browser: its tab was closed, or took too long."
    " The call may or may not have taken effect."
)
LONGEST_SECONDS = 3600


def deadline_for(run: Run, asked: Sequence[Approval]) -> PendingWork | None:
    """Return the work that ends a pause, if the client gave its tools a ``timeout``."""
    names = [call.tool_name for call in asked if call.kind == Approval.Kind.CLIENT]
    if not (names and (stored := inputs.load(run.input))):
        return None
    paused = stored.request
    given = {tool.name: (tool.metadata or {}).get("timeout") for tool in paused.tools}
    timeouts = [limit for name in names if isinstance(limit := given.get(name), int | float)]
    if not timeouts:
        return None
    # Each is bounded first, since a client may send a number that no float can hold.
    seconds = sum(min(max(0, timeout), LONGEST_SECONDS) for timeout in timeouts)
    # Without the tools, since there is nobody to run them.
    same = {name: getattr(paused, name) for name in ["agent", "model_choice", "retry", "context"]}
    request = inputs.Fields(run_id=str(uuid.uuid4()), **same)
    return PendingWork(
        thread_id=run.thread_id,
        kind=PendingWork.Kind.DEADLINE,
        client_id=request.run_id,
        previous_id=run.pk,
        due_at=Now() + timedelta(seconds=min(seconds, LONGEST_SECONDS)),
        input=stored.model_copy(update={"request": request, "history": "", "files": ""}).text,
    )


def with_errors(request: RunRequest, deadline: PendingWork) -> RunRequest:
    """Answer the calls that the browser has not."""
    calls = (call for call in request.stored.pending if call.run_id == deadline.previous_id)
    ids = [call.tool_call_id for call in calls if call.kind == Approval.Kind.CLIENT]
    return replace(request, tool_results=dict.fromkeys(ids, NO_RESULT), failed_tools=ids)


def met(thread_id: str) -> QuerySet[PendingWork]:
    unanswered = open_client_calls().filter(thread=thread_id).values("run")
    deadlines = PendingWork.objects.filter(thread=thread_id, kind=PendingWork.Kind.DEADLINE)
    return deadlines.exclude(previous__in=unanswered)
