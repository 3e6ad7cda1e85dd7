"""A message from the site or its staff. It waits in a row, and joins the thread as a run."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import replace

from django.db import IntegrityError, transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Now

from conversation_kit import history
from conversation_kit.access import policy
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.db.transactions import kit_connection, write_transaction
from conversation_kit.history import ParsedHistory, asides
from conversation_kit.identity import User
from conversation_kit.models import Approval, Run, Thread, WaitingPost
from conversation_kit.requests import RunRequest
from conversation_kit.storage.threads import StoredThread

from .claim import Claim
from .execute import Runner
from .hub import Hub, get_hub


def add(thread: Thread, text: str, post_id: str, author: User, name: str) -> None:
    """Write a post in the caller's transaction, unless one with this id was written before."""
    # No client's id has a space, so none can take a post's.
    client_id = f"post {uuid.uuid5(uuid.NAMESPACE_OID, post_id)}"
    message = history.dump([asides.post(text, name)])
    with suppress(IntegrityError), transaction.atomic(kit_connection().alias):
        WaitingPost.objects.create(
            thread=thread, client_id=client_id, author=author, message=message
        )


def ready() -> QuerySet[WaitingPost]:
    is_busy = Exists(Run.objects.filter(thread=OuterRef("thread"), live=True))
    return WaitingPost.objects.filter(~is_busy)


async def deliver(thread_id: str) -> None:
    """Store the thread's waiting posts now, or else leave them for after its live answer."""
    hub = get_hub()
    while runner := hub.runner_on(thread_id) or await start_next(hub, thread_id):
        if runner.run.kind == Run.Kind.ANSWER:  # It may be one of its tools that is posting.
            runner.task.add_done_callback(lambda _: hub.spawn(deliver(thread_id)))
            return
        await asyncio.wait([runner.task])
    hub.changed(thread_id)


async def start_next(hub: Hub, thread_id: str) -> Runner | None:
    with hub.claiming(key := uuid.uuid4()):
        claim = None if hub.draining else await in_database_thread(_claim, thread_id, key, hub.id)
        return Runner(hub, claim).start() if claim else None


def _claim(thread_id: str, key: uuid.UUID, holder: uuid.UUID) -> Claim | None:
    posts, runs = ready().filter(thread=thread_id), Run.objects.filter(thread=thread_id)
    if not posts.exists():
        return None
    with write_transaction():
        list(Thread.objects.filter(pk=thread_id).select_for_update().values_list("pk"))
        posts.filter(client_id__in=runs.values("client_id")).delete()  # Posted before.
        post, owner = posts.order_by("pk").first(), policy.owner_of(thread_id)
        if post is None or owner is None:
            return None
        stored = StoredThread(last_run=runs.order_by("pk").values_list("pk", flat=True).last() or 0)
        opening = [replace(m, run_id=str(key)) for m in ParsedHistory.parse(post.message).messages]
        run = Run.objects.create(
            key=key,
            kind=Run.Kind.POST,
            thread_id=thread_id,
            client_id=post.client_id,
            author_id=post.author_id,
            live=True,
            holder=holder,
            heartbeat_at=Now(),
            prompt=history.dump(opening),
        )
        post.delete()
        pending = list(Approval.objects.filter(thread=thread_id, pending=True).order_by("pk"))
    request = RunRequest(thread_id=thread_id, identity=owner, run_id=run.client_id, stored=stored)
    return Claim(run=run, request=request, past=(), opening=opening, calls=pending)
