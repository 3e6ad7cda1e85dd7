"""What the site's own code leaves for a thread, and the waiting prompts as people see them."""

import uuid
from contextlib import suppress
from dataclasses import replace

from django.db import transaction

from conversation_kit import history
from conversation_kit.broadcast.watcher import Waiting
from conversation_kit.db.transactions import kit_connection
from conversation_kit.exceptions import Refused, duplicate
from conversation_kit.history import asides
from conversation_kit.identity import User
from conversation_kit.middleware import screening
from conversation_kit.models import PendingWork, Thread
from conversation_kit.models.runs import waiting_prompts
from conversation_kit.requests import RunRequest

from . import inputs, lifecycle
from .new_threads import own_or_new


def submit(request: RunRequest) -> None:
    """Add a prompt that has yet to pass the middleware, in the caller's transaction if any."""
    request = replace(request, prompt=screening.screened_text(request, request.prompt, "prompt"))
    with own_or_new(request) as thread:
        if thread.runs.filter(client_id=request.run_id).exists():
            raise duplicate()
        stored = inputs.dump(replace(request, agent=thread.agent))
        lifecycle.enqueue(PendingWork(thread=thread, client_id=request.run_id, input=stored))


def post(thread: Thread, text: str, post_id: str, author: User, name: str) -> bool:
    """Add a post in the caller's transaction, and say if it is new. Only then it becomes a run."""
    work = PendingWork(
        thread=thread,
        kind=PendingWork.Kind.POST,
        # No client's id has a space, so none can take a post's.
        client_id=f"post {uuid.uuid5(uuid.NAMESPACE_OID, post_id)}",
        author=author,
        messages=history.dump([asides.post(text, name)]),
    )
    with suppress(Refused), transaction.atomic(kit_connection().alias):
        lifecycle.enqueue(work)
        # Only now, or an earlier one could leave the line in between.
        return not thread.runs.filter(client_id=work.client_id).exists()
    return False


def waiting_on(thread_id: str) -> list[Waiting]:
    prompts = waiting_prompts().filter(thread=thread_id)
    return [_shown(row) for row in prompts.order_by("pk")]


def _shown(row: PendingWork) -> Waiting:
    stored = inputs.load(row.input)
    return Waiting(
        number=row.pk,
        run_id=row.client_id,
        prompt=stored.request.prompt if stored else "",
        file_count=len(stored.request.attachments) + bool(stored.files) if stored else 0,
        since=row.created_at,
    )
